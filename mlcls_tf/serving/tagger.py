"""A trained model in Python: what `mlcls_tf.load` returns, and what `predict` runs."""

import collections
import concurrent.futures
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

from mlcls_tf.data import preprocessing
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import SUMMARY_NAME, StoredModel
from mlcls_tf.runtime import devices
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding, drawing

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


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
    """

    def __init__(self, model_dir: str | os.PathLike[str], point: OperatingPoint) -> None:
        self.model_dir = Path(model_dir).expanduser()
        model = StoredModel.open(self.model_dir).load(point=point)
        self.classes, self._decision, size = model.classes, model.decision, model.input_size
        cuts = dict(zip(self.classes, model.decision.thresholds.tolist(), strict=True))
        self.thresholds = cuts if model.decision.top_k is None else None
        self._batch = devices.inference_batch(8, size**2)
        self._prepare = tf.function(
            lambda data: preprocessing.prepare(data, size), autograph=False
        ).get_concrete_function(tf.TensorSpec([], tf.string))
        self._model = tf.function(
            lambda images: model(images), [tf.TensorSpec([None, size, size, 3])], autograph=False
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
        prepared = self._prepare_ahead(photos)
        while batch := list(itertools.islice(prepared, self._batch)):
            rows = self._run([each for _, each in batch if not isinstance(each, UserError)])
            for photo, each in batch:
                is_read = not isinstance(each, UserError)
                yield Prediction.of(self.classes, photo, *next(rows)) if is_read else each

    def embed(self, photos: Iterable[Photo]) -> np.ndarray:
        """Each image's `Prediction.embedding`, float32 [N, D]. Raises `UserError` for a bad one."""
        rows = []
        for found in self.predict_many(photos):
            if isinstance(found, UserError):
                raise found
            rows.append(found.embedding)
        return np.array(rows, np.float32)

    def _run(self, pixels: list[tf.Tensor]) -> Iterator[tuple[np.ndarray, ...]]:
        """Each image's scores, labels, maps and embedding."""
        if not pixels:
            return iter(())
        # XLA compiles anew for each size of batch, so the sizes are kept to powers of two.
        padding = pixels[:1] * ((1 << (len(pixels) - 1).bit_length()) - len(pixels))
        found = self._model(tf.stack(pixels + padding))
        scores = self._decision.scores(found["logits"].numpy())  # In float64, to avoid ties.
        labels = self._decision.labels(scores)
        return zip(scores, labels, found["maps"].numpy(), found["embedding"].numpy(), strict=True)

    def _prepare_ahead(
        self, photos: Iterable[Photo]
    ) -> Iterator[tuple[Photo, tf.Tensor | UserError]]:
        """Decodes on all cores, a few batches ahead of the network and no more."""
        cores = os.cpu_count() or 1
        with concurrent.futures.ThreadPoolExecutor(cores) as pool:
            waiting: collections.deque[concurrent.futures.Future] = collections.deque()
            for photo in photos:
                waiting.append(pool.submit(lambda each: (each, self._pixels(each)), photo))
                if len(waiting) > 2 * max(self._batch, cores):
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _pixels(self, photo: Photo) -> tf.Tensor | UserError:
        name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "The image"
        try:
            return self._prepare(tf.constant(decoding.servable(_file_bytes(photo))))
        except tf.errors.InvalidArgumentError:
            return UserError(f"{name}: the JPEG data is truncated or corrupt")
        except (UserError, OSError) as error:  # A Pillow image may be read only now.
            return UserError(f"{name}: {error}")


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
    return decoding.read_image(Path(photo).expanduser())
