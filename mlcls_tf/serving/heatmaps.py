"""The overlays of `predict --heatmaps`, each named `PHOTO-DIGEST.LABEL.jpg`."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mlcls_tf.serving import ledger
from mlcls_tf.serving.disk_index import DiskIndex
from tfrecords_tools.base import files, text
from tfrecords_tools.base.errors import UserError

if TYPE_CHECKING:
    from mlcls_tf.serving.tagger import Prediction

MARK = ".heatmaps"


def draw(folder: Path, photo: Path, found: "Prediction") -> None:
    """Writes an overlay for each of the photo's labels."""
    try:
        pictures = found.overlays() if found.labels else {}
    except UserError as error:  # It is read a second time here.
        raise UserError(f"{photo}: {error}") from error
    for name, picture in zip(_names(photo, found.labels), pictures.values(), strict=True):
        with files.replacing(folder / name, durable=False) as scratch:
            picture.save(scratch, quality=88)


class Heatmaps:
    """Takes a folder for overlays, and knows what earlier runs have left in it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._real = folder, str(folder.resolve())
        folder.mkdir(parents=True, exist_ok=True)
        # The mark is looked for last, because another shard may have just begun to draw here.
        if (
            any(not name.startswith(".") for name in self._listed())
            and not (folder / MARK).exists()
        ):
            raise UserError(f"--heatmaps={folder} holds other files. Give a new or empty folder.")
        (folder / MARK).touch()
        self._earlier = DiskIndex()
        self._earlier.add(
            (_owner(name), name)
            for name in self._listed()
            if name.endswith(".jpg") and name.count(".") > 1
        )

    def remove_others(self, photo: Path, labels: Sequence[str]) -> None:
        """Removes the photo's earlier overlays of other labels, and what a killed run left."""
        for name in set(self._earlier[_prefix(photo)]) - set(_names(photo, labels)):
            (self._folder / name).unlink(missing_ok=True)

    def stamp(self, photo: Path, labels: Sequence[str]) -> bytes:
        """Changes if one of these overlays is removed or drawn again."""
        facts = [ledger.file_facts(self._folder / name) for name in _names(photo, labels)]
        return ledger.stamp(self._real, facts)

    def _listed(self) -> Iterator[str]:
        with os.scandir(self._folder) as entries:
            yield from (entry.name for entry in entries)


def _prefix(photo: Path) -> str:
    """The digest of its path keeps photos of one name apart."""
    digest = hashlib.sha256(bytes(photo.resolve())).hexdigest()[:10]
    return re.sub(r"[^-\w]+", "_", photo.stem)[:32] + f"-{digest}"


def _names(photo: Path, labels: Sequence[str]) -> list[str]:
    prefix = _prefix(photo)
    return [f"{prefix}.{text.file_name(label)}.jpg" for label in labels]


def _owner(name: str) -> str:
    """The prefix of an overlay, or of its scratch file."""
    whole = files.target_of(Path(name)).name if name.startswith(files.PARTIAL) else name
    return whole.split(".")[0]
