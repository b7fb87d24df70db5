"""Compares the SavedModel with a converted file, or with the model in its folder."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import scipy.special
import tensorflow as tf
from PIL import Image, ImageDraw

from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.model.model import Model
from mlcls_tf.runtime import precision
from mlcls_tf.serving import saved_model
from mlcls_tf.serving.rows import batched
from tfrecords_tools.base.errors import UserError

Answers = dict[str, np.ndarray]
Runner = Callable[[np.ndarray], Answers]

# In log-odds, because scores near 0 hide any error. A float32 file is held to its largest gap.
# Rounding to 8 bits moves every value, so there the mean gap only tells noise from a broken file.
_FLOAT_LIMIT, _QUANTIZED_LIMIT = 0.02, 1.0
_BATCHES = (1, 2, 5)


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """The SavedModel's `answers` under `decision`, for `images`, float32 [N, S, S, 3]."""

    images: np.ndarray
    answers: Answers
    decision: Decision

    @classmethod
    def of(cls, stored: StoredModel, point: OperatingPoint) -> "Reference":
        """Exports a SavedModel afresh, as one on the disk may be at another operating point."""
        images = dead_leaves(sum(_BATCHES), stored.encoders[0].input_size)
        with tempfile.TemporaryDirectory() as folder:
            saved_model.write(stored, point, Path(folder) / "saved_model")
            loaded = tf.saved_model.load(Path(folder) / "saved_model")
        with precision.without_tf32():
            answers = loaded.signatures["serving_default"](tf.io.encode_png(images))
        return cls(
            images.astype(np.float32),
            {k: v.numpy() for k, v in answers.items()},
            stored.decision(point),
        )

    def check(self, run: Runner, quantized: bool) -> str:
        """Runs batches of several sizes. Returns the deviation in words, or raises `UserError`."""
        batches = [run(batch) for batch in np.split(self.images, np.cumsum(_BATCHES)[:-1])]
        found = {name: np.concatenate([each[name] for each in batches]) for name in self.answers}
        for name, wanted in self.answers.items():
            if (found[name].shape, found[name].dtype) != (wanted.shape, wanted.dtype):
                raise UserError(f"its {name} are {found[name].dtype} {list(found[name].shape)}")
        measure, limit = (np.mean, _QUANTIZED_LIMIT) if quantized else (np.max, _FLOAT_LIMIT)
        gaps = {
            name: np.abs(_log_odds(found[name]) - _log_odds(self.answers[name]))
            for name in ("scores", "maps")
        }
        for name, gap in gaps.items():
            if not measure(gap) <= limit:
                raise UserError(
                    f"its {name} are {measure(gap):.2g} from the SavedModel's in log-odds, and "
                    f"the limit is {limit}"
                )
        if not self._follow_from(found["scores"], found["labels"]):
            raise UserError("its labels do not follow from its scores")
        scores, maps = (np.abs(found[name] - self.answers[name]).max() for name in gaps)
        changed = found["labels"] != self.answers["labels"]
        return (
            f"Against the SavedModel, on {len(self.images)} generated images: scores differ by at "
            f"most {scores:.2g} (in log-odds, {gaps['scores'].mean():.2g} on average) and maps by "
            f"{maps:.2g}; {changed.sum():,} of {changed.size:,} labels differ."
        )

    def _follow_from(self, scores: np.ndarray, labels: np.ndarray) -> bool:
        """A score on the cut may fall either way, so labels cannot be compared as they stand."""
        nudged = scores.astype(np.float64) + np.where(labels, 1e-5, -1e-5)
        return np.array_equal(self.decision.labels(nudged), labels)


def answers_of_both(model: Model, folder: Path, files: Sequence[bytes]) -> tuple[Answers, Answers]:
    """What `model` says of image files, and what the SavedModel in `folder` says."""
    ours = tf.function(
        lambda batch: model.exported(model.preprocess(batch)),
        [tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    loaded = tf.saved_model.load(folder)

    def answers(function: Callable[[tf.Tensor], dict[str, tf.Tensor]]) -> Answers:
        batches = [function(tf.constant(each)) for each in batched(files, 8)]
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}

    return answers(ours), answers(loaded.signatures["serving_default"])


def describe_gap(first: Answers, second: Answers) -> str:
    """How far two sets of answers are apart, as the end of a sentence."""
    gaps, changed = np.abs(first["scores"] - second["scores"]), first["labels"] != second["labels"]
    return (
        f"{np.mean(gaps <= 0.02):.1%} of the scores are within 0.02, the largest gap is "
        f"{gaps.max():.3f}, and {changed.sum():,} of {changed.size:,} labels differ."
    )


def dead_leaves(count: int, size: int) -> np.ndarray:
    """uint8 [count, size, size, 3]: overlapping discs, with the edges and spectrum of photos."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(count):
        tint = rng.uniform(-40, 40, 3)
        picture = Image.new("RGB", (2 * size, 2 * size), "grey")
        draw = ImageDraw.Draw(picture)
        for rank in range(1, 300):
            colour = (rng.uniform(20, 235) + tint + rng.normal(0, 25, 3)).clip(0, 255).astype(int)
            draw.circle(rng.uniform(0, 2 * size, 2).tolist(), size * rank**-0.6, tuple(colour))
        pictures.append(np.asarray(picture.reduce(2)))
    return np.stack(pictures)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Clipped, because ONNX Runtime's sigmoid is exact only to about 1e-7 at both ends."""
    return scipy.special.logit(probabilities.astype(np.float64).clip(1e-4, 1 - 1e-4))
