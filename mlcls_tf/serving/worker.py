"""Turns photos into rows and overlays. Importing this does not import TensorFlow."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.runtime import quiet
from mlcls_tf.serving import heatmaps
from mlcls_tf.serving.rows import Row
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding

if TYPE_CHECKING:
    from mlcls_tf.serving.tagger import Prediction, Tagger

Results = Generator[Row | UserError, None, None]


@dataclasses.dataclass(frozen=True)
class Worker:
    """Loads the network only when a photo needs it.

    Attributes:
        model_dir: The model's folder.
        point: The operating point.
        digest: The `model_digest` that the model must have when it is loaded, if that matters.
        heatmaps_dir: Where to draw overlays, if anywhere.
    """

    model_dir: Path
    point: OperatingPoint
    digest: str | None
    heatmaps_dir: Path | None

    def classes(self) -> Sequence[str]:
        """The model's. Raises `UserError` if it cannot be used at the operating point."""
        return self._tagger.classes

    def tag(self, photos: Iterable[str]) -> Results:
        """Each photo's row, or the error that names it, in order."""
        rest = iter(photos)
        for photo in rest:
            try:  # A list that names a missing file is no reason to load the network.
                decoding.read_image(Path(photo))
            except UserError as error:
                yield UserError(f"{photo}: {error}")
            else:
                ours, theirs = itertools.tee(itertools.chain([photo], rest))
                yield from map(self._finish, self._tagger.predict_many(theirs), ours)

    def _finish(self, found: "Prediction | UserError", photo: str) -> Row | UserError:
        if isinstance(found, UserError):
            return found
        try:
            if self.heatmaps_dir:
                heatmaps.draw(self.heatmaps_dir, Path(photo), found)
        except UserError as error:
            if files.is_disk_full(error):
                raise
            return error
        return Row.of(found)

    @functools.cached_property
    def _tagger(self) -> "Tagger":
        quiet.import_tensorflow()
        from mlcls_tf.serving.tagger import Tagger

        tagger = Tagger(self.model_dir, self.point)
        if self.digest and self.digest != model_digest(self.model_dir):
            raise UserError(f"The model in {self.model_dir} has changed meanwhile. Run this again.")
        return tagger


def model_digest(model_dir: Path) -> str:
    """Of the contents of the model's files, so that a copy of a model is the same model."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, (model_dir / "model").rglob("[!.]*"))):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
