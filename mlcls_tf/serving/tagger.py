"""A trained model in Python: what `mlcls_tf.load` returns, and what `predict` runs."""

import dataclasses
import functools
import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import SUMMARY_NAME, StoredModel
from mlcls_tf.runtime import devices
from mlcls_tf.serving.replicas import Replicas, map_ahead
from mlcls_tf.serving.rows import DamagedImageError, batched
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding, drawing

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
_Prepared = tuple[Photo, np.ndarray | UserError]


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """What is in one image, and where.

    Attributes:
        labels: The classes that are present, surest first.
        scores: Every class's calibrated probability.
        maps: Every class's map, float32 [H, W] from 0 to 1, over the whole upright image.
        embedding: The trunk's summary of the image, float32 [D]. Similar images have a high cosine.
        photo: The image as it was given.
    """

    labels: list[str]
    scores: dict[str, float]
    maps: dict[str, np.ndarray] = dataclasses.field(repr=False)
    embedding: np.ndarray = dataclasses.field(repr=False)
    photo: Photo = dataclasses.field(repr=False)

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        photo: Photo,
        scores: np.ndarray,
        labels: np.ndarray,
        maps: np.ndarray | None = None,
        embedding: np.ndarray | None = None,
    ) -> "Prediction":
        """From `scores` and `labels` [C] and, unless it is for a table alone, `maps` [H, W, C]."""
        present = sorted(np.flatnonzero(labels), key=lambda index: -scores[index])
        return cls(
            [classes[int(index)] for index in present],
            dict(zip(classes, scores.tolist(), strict=True)),
            {} if maps is None else dict(zip(classes, np.moveaxis(maps, -1, 0), strict=True)),
            np.zeros(0, np.float32) if embedding is None else embedding,
            photo,
        )

    def overlays(self, labels: Iterable[str] | None = None) -> dict[str, Image.Image]:
        """The image, at most 1,024 pixels a side, under each predicted or given label's map."""
        picture = decoding.open_upright(_file_bytes(self.photo), 1024)
        names = self.labels if labels is None else labels
        return {name: drawing.overlay(picture, self.maps[name]) for name in names}


class Tagger:
    """Tags images: paths, files' bytes, Pillow images or uint8 arrays [H, W, 3].

    Attributes:
        model_dir: The model's folder.
        classes: The names, in the order of the scores.
        thresholds: For each class, the score from which it is a label. None with `top_k`.
        batch_size: How many images a device takes at a time. It is a power of two.
        devices: How many devices take batches in turn.
    """

    def __init__(self, model_dir: str | os.PathLike[str], point: OperatingPoint) -> None:
        self.model_dir = Path(model_dir).expanduser()
        self._replicas = Replicas(StoredModel.open(self.model_dir), point)
        model, self.devices = self._replicas.first, len(self._replicas.models)
        self.classes, self._decision, size = model.classes, model.decision, model.input_size
        cuts = dict(zip(self.classes, model.decision.thresholds.tolist(), strict=True))
        self.thresholds = cuts if model.decision.top_k is None else None
        # With small images, most of a batch's time is the fixed cost of a call.
        cpu_batch = 8 if size > 64 else 64
        self.batch_size = devices.inference_batch(cpu_batch, size**2)
        with tf.device("CPU:0"):
            self._preprocess = tf.function(model.preprocess, autograph=False).get_concrete_function(
                tf.TensorSpec([None], tf.string)
            )

    @functools.cached_property
    def metrics(self) -> dict[str, Any] | None:
        """The metrics.json with which training ended, or None if the folder lacks it."""
        try:
            summary = json.loads((self.model_dir / SUMMARY_NAME).read_bytes())
            folder = self.model_dir / "eval" / summary["evaluation"]
            return json.loads((folder / "metrics.json").read_bytes())
        except (FileNotFoundError, KeyError):
            return None

    def predict(self, photo: Photo) -> Prediction:
        """Tags one image. Raises `UserError` if it cannot be read."""
        (result,) = self.predict_many([photo])
        if isinstance(result, UserError):
            raise result
        return result

    def predict_many(self, photos: Iterable[Photo]) -> Iterator[Prediction | UserError]:
        """Tags images in batches, in order. One that cannot be read gives its error instead."""
        if isinstance(photos, str | bytes | os.PathLike | Image.Image):
            raise UserError("predict_many takes a list of images. For one, use predict.")
        # Decoding runs on all cores, a few batches ahead of the network and no more.
        cores, copies = os.cpu_count() or 1, self.devices
        group = min(max(self.batch_size // 8, 1), 16)
        depth = 2 * max(copies * self.batch_size // group, cores)
        groups = map_ahead(self._prepare_group, batched(photos, group), cores, depth)
        batches = batched(itertools.chain.from_iterable(groups), self.batch_size)
        for results in (
            map_ahead(self._predict_batch, batches, copies, copies)
            if copies > 1
            else map(self._predict_batch, batches)
        ):
            yield from results

    def embed(self, photos: Iterable[Photo]) -> np.ndarray:
        """Each image's `Prediction.embedding`, float32 [N, D]. Raises `UserError` for a bad one."""
        rows = []
        for found in self.predict_many(photos):
            if isinstance(found, UserError):
                raise found
            rows.append(found.embedding)
        return np.array(rows, np.float32)

    def prepare(self, photo: Photo) -> np.ndarray:
        """The first half of `predict`: the network's input, float32 [S, S, 3]. It is thread-safe.

        A `UserError` gives the cause, and the caller names the image.
        """
        return self._decode([_servable(photo)])[0]

    def predict_prepared(
        self, photos: Sequence[Photo], pixels: Sequence[np.ndarray]
    ) -> list[Prediction]:
        """The second half, for one batch of images and what `prepare` made of them."""
        if not photos:
            return []
        # XLA compiles anew for each size of batch, so the sizes are kept to powers of two.
        padding = [pixels[0]] * ((1 << (len(pixels) - 1).bit_length()) - len(pixels))
        found = self._replicas(np.stack([*pixels, *padding]))
        scores = self._decision.scores(found["logits"].numpy())  # In float64, to avoid ties.
        labels = self._decision.labels(scores)
        parts = (photos, scores, labels, found["maps"].numpy(), found["embedding"].numpy())
        return [Prediction.of(self.classes, *row) for row in zip(*parts, strict=False)]

    def _predict_batch(self, batch: list[_Prepared]) -> list[Prediction | UserError]:
        read = [(photo, each) for photo, each in batch if not isinstance(each, UserError)]
        found = iter(self.predict_prepared([each[0] for each in read], [each[1] for each in read]))
        return [each if isinstance(each, UserError) else next(found) for _, each in batch]

    def _prepare_group(self, photos: list[Photo]) -> list[_Prepared]:
        """Decodes the images in one call, which is quicker, or one by one if any of them fails."""
        try:
            return list(zip(photos, self._decode(list(map(_servable, photos))), strict=True))
        except UserError as error:
            if len(photos) == 1:
                (photo,) = photos
                name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "The image"
                return [(photo, type(error)(f"{name}: {error}"))]
        return [self._prepare_group([photo])[0] for photo in photos]

    def _decode(self, files: list[bytes]) -> np.ndarray:
        try:
            with tf.device("CPU:0"):
                return self._preprocess(tf.constant(files)).numpy()
        except tf.errors.InvalidArgumentError:
            raise DamagedImageError("the JPEG data is truncated or corrupt") from None


def _servable(photo: Photo) -> bytes:
    try:
        data = _file_bytes(photo)
    except OSError as error:  # A Pillow image may be read only now.
        raise UserError(str(error)) from error
    try:
        return decoding.servable(data)
    except UserError as error:
        raise DamagedImageError(str(error)) from error


def _file_bytes(photo: Photo) -> bytes:
    if isinstance(photo, bytes):
        return photo
    if isinstance(photo, np.ndarray):
        if (
            photo.dtype != np.uint8
            or photo.shape[2:] not in ((), (3,), (4,))
            or photo.ndim < 2
            or not photo.size
        ):
            raise UserError(
                f"an array must be uint8 [H, W, 3], not {photo.dtype} {list(photo.shape)}"
            )
        photo = Image.fromarray(photo)
    if isinstance(photo, Image.Image):
        buffer = io.BytesIO()
        ImageOps.exif_transpose(photo).save(buffer, "TIFF")  # Holds every mode, and is quick.
        return buffer.getvalue()
    # Path.expanduser raises for a name such as ~a.jpg.
    return decoding.read_image(Path(os.path.expanduser(photo)))  # noqa: PTH111
