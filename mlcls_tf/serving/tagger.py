"""A trained model in Python: what `mlcls_tf.load` returns, and what `predict` runs."""

import collections
import concurrent.futures
import dataclasses
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from mlcls_tf.data import preprocessing
from mlcls_tf.jobs.config import OperatingPoint
from mlcls_tf.model.model_folder import StoredModel
from mlcls_tf.model.network import MANY_IMAGES
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding, drawing

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

_BATCH = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """What is in one image, and where.

    Attributes:
        labels: The classes that are present, surest first.
        scores: Every class's calibrated probability.
        maps: Every class's map, float32 [H, W] from 0 to 1, over the whole upright image.
        photo: The image as it was given.
    """

    labels: list[str]
    scores: dict[str, float]
    maps: dict[str, np.ndarray] = dataclasses.field(repr=False)
    photo: Photo = dataclasses.field(repr=False)

    def overlays(self, labels: Iterable[str] | None = None) -> dict[str, Image.Image]:
        """The image, at most 1,024 pixels a side, under each predicted or given label's map."""
        picture = decoding.open_upright(_file_bytes(self.photo), 1024)
        names = self.labels if labels is None else labels
        return {name: drawing.overlay(picture, self.maps[name]) for name in names}


class Tagger:
    """Tags images: paths, files' bytes, Pillow images or uint8 arrays [H, W, 3].

    Attributes:
        classes: The names, in the order of the scores.
    """

    def __init__(self, model_dir: str | os.PathLike[str], point: OperatingPoint) -> None:
        model = StoredModel.open(Path(model_dir).expanduser())
        self.classes, self._decision = model.classes, model.decision(point)
        network = model.network()
        self._trunks = {
            many: network.feature_function(many * MANY_IMAGES) for many in (False, True)
        }
        self._prepare = tf.function(
            lambda data: preprocessing.prepare(data, model.architecture.input_size), autograph=False
        ).get_concrete_function(tf.TensorSpec([], tf.string))

        def score(features: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            found = network.scores(*features, annotate=model.output != "cnn")
            return found[model.output], tf.sigmoid(found["evidence"])

        self._score = tf.function(score, autograph=False, reduce_retracing=True)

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
        photos = list(photos)
        many = len(photos) >= MANY_IMAGES
        prepared = zip(photos, self._prepare_ahead(photos), strict=True)
        while batch := list(itertools.islice(prepared, _BATCH)):
            pixels = [each for _, each in batch if not isinstance(each, UserError)]
            rows: Iterator[tuple[np.ndarray, ...]] = iter(())
            if pixels:
                # Each new size of batch would be compiled anew.
                padding = pixels[:1] * (_BATCH - len(pixels)) if many else []
                logits, maps = self._score(self._trunks[many](tf.stack(pixels + padding)))
                scores = self._decision.scores(logits.numpy())
                rows = zip(scores, self._decision.labels(scores), maps.numpy(), strict=True)
            for photo, each in batch:
                yield each if isinstance(each, UserError) else self._prediction(photo, *next(rows))

    def _prediction(
        self, photo: Photo, scores: np.ndarray, labels: np.ndarray, maps: np.ndarray
    ) -> Prediction:
        present = sorted(np.flatnonzero(labels), key=lambda index: -scores[index])
        return Prediction(
            [self.classes[index] for index in present],
            dict(zip(self.classes, scores.tolist(), strict=True)),
            dict(zip(self.classes, np.moveaxis(maps, -1, 0), strict=True)),
            photo,
        )

    def _prepare_ahead(self, photos: Iterable[Photo]) -> Iterator[tf.Tensor | UserError]:
        """Decodes on all cores, a few batches ahead of the network and no more."""
        cores = os.cpu_count() or 1
        with concurrent.futures.ThreadPoolExecutor(cores) as pool:
            waiting: collections.deque[concurrent.futures.Future] = collections.deque()
            for photo in photos:
                waiting.append(pool.submit(self._pixels, photo))
                if len(waiting) > 2 * max(_BATCH, cores):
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
