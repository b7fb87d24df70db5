"""The first paper's losses.

Each gives one float32 value an image, summed over the classes. The loop averages them over the
whole batch, whatever its size and the number of replicas; the paper sums Eq. 6 over the batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mlcls_tf.data.splits import Plan
from tfrecords_tools.records.states import ABSENT, PRESENT


def activation_loss(
    activation: tf.Tensor,
    masks: tf.Tensor,
    boxed: tf.Tensor,
    states: tf.Tensor,
    form: str,
    weights: tf.Tensor | float = 1.0,
) -> tf.Tensor:
    """L_act, Eq. 6: the Euclidean norm of each class's map minus its summed box masks.

    A class that is unknown, or present without a box, adds nothing.

    Args:
        activation: [N, H, W, C].
        masks: [N, H, W, C], in instances a pixel.
        boxed: bool [N, C], whether the class has a mask.
        states: [N, C].
        form: `norm` as written, or `rms`, divided by the root of H * W so that lambda means the
            same on any grid.
        weights: [N, H, W, 1], where the cells are a sample: how many cells each stands for.
    """
    reduce = {"norm": tf.reduce_sum, "rms": tf.reduce_mean}[form]
    distances = _root(reduce(weights * tf.square(activation - masks), axis=[1, 2]))
    counts = (states == ABSENT) | ((states == PRESENT) & boxed)
    return tf.reduce_sum(tf.where(counts, distances, 0.0), axis=1)


def peak_loss(
    evidence: tf.Tensor,
    masks: tf.Tensor,
    states: tf.Tensor,
    pool: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """Makes a present class earn its logit inside its boxes, and be absent outside them.

    The first term is minus the log of the share of the map's softmax that lies in the boxes. The
    second is the cross-entropy of the rest of the image, as a negative. Neither is in the paper.
    Its L_act is a mean over the cells, to which a small object adds almost nothing.

    Args:
        evidence: [N, H, W, C], log-odds for each cell.
        masks: [N, H, W, C]. A class without one adds nothing.
        states: [N, C].
        pool: The head's log-mean-exp, from `evidence` to logits [N, C].
    """

    def logits_of(shares: tf.Tensor) -> tf.Tensor:
        return pool(evidence + tf.math.log(tf.clip_by_value(shares, 1e-6, 1)))

    most = tf.reduce_max(masks, axis=[1, 2], keepdims=True)
    inside = logits_of(masks / tf.clip_by_value(most, 1e-9, 1))
    outside = logits_of(tf.cast(masks == 0, tf.float32))
    terms = pool(evidence) - inside + tf.nn.softplus(outside)
    counts = (states == PRESENT) & (most[:, 0, 0] > 0)
    return tf.reduce_sum(tf.where(counts, terms, 0.0), axis=1)


class Targets(NamedTuple):
    """Weights [N, C] of the positive and the negative term. Both are 0 for an unknown label."""

    present: tf.Tensor
    absent: tf.Tensor


def class_loss(
    name: str,
    logits: tf.Tensor,
    states: tf.Tensor,
    positive_weights: np.ndarray | float = 1.0,
    chances: tf.Tensor | None = None,
) -> tf.Tensor:
    """L_cls of logits [N, C], with each class's positives weighted by `positive_weights` [C].

    Where `chances` [N, C] is not NaN, it is a soft target in place of the state.
    """
    present, absent = (tf.cast(states == state, tf.float32) for state in (PRESENT, ABSENT))
    if chances is not None:
        is_hard = tf.math.is_nan(chances)
        present, absent = (
            tf.where(is_hard, present, chances),
            tf.where(is_hard, absent, 1 - chances),
        )
    return CLASS_LOSSES[name](logits, Targets(present * positive_weights, absent))


def class_counts(plan: Plan, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's positives and negatives [C] among some rows. A soft target is part of each."""
    present, absent = (plan.examples.states[rows] == state for state in (PRESENT, ABSENT))
    if plan.chances is not None:
        chances = plan.chances[rows]
        is_hard = np.isnan(chances)
        present, absent = (
            np.where(is_hard, present, chances),
            np.where(is_hard, absent, 1 - chances),
        )
    return present.sum(axis=0), absent.sum(axis=0)


def rarity_weights(positives: np.ndarray, negatives: np.ndarray, power: float) -> np.ndarray:
    """float32 [C]: each class's negatives over its positives, at least 1, to `power`."""
    return (np.maximum(negatives / np.maximum(positives, 1), 1) ** power).astype(np.float32)


def _euclidean(logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Eq. 7, on sigmoids."""
    squares = targets.present * tf.sigmoid(-logits) ** 2 + targets.absent * tf.sigmoid(logits) ** 2
    return _root(tf.reduce_sum(squares, axis=1))


def _softmax(logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Eq. 8. It has no term for absent classes, so it needs a softmax over the known ones."""
    known = targets.present + targets.absent > 0
    return -tf.reduce_sum(
        targets.present * tf.nn.log_softmax(tf.where(known, logits, -1e9)), axis=1
    )


def _sigmoid(logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Binary cross-entropy, which is not in the first paper."""
    terms = targets.present * tf.nn.softplus(-logits) + targets.absent * tf.nn.softplus(logits)
    return tf.reduce_sum(terms, axis=1)


def _asymmetric(logits: tf.Tensor, targets: Targets) -> tf.Tensor:
    """Ridnik et al. (2021), Eq. 7, with focusing 0 and 4 and a margin of 0.05."""
    shifted = tf.nn.relu(tf.sigmoid(logits) - 0.05)
    negative = -(shifted**4) * tf.math.log1p(-shifted)
    return tf.reduce_sum(
        targets.present * tf.nn.softplus(-logits) + targets.absent * negative, axis=1
    )


def _root(squares: tf.Tensor) -> tf.Tensor:
    """A square root whose gradient at 0 is 0, and which lets a NaN through."""
    is_zero = squares == 0
    return tf.where(is_zero, 0.0, tf.sqrt(tf.where(is_zero, 1.0, squares)))


CLASS_LOSSES: dict[str, Callable[[tf.Tensor, Targets], tf.Tensor]] = {
    "euclidean": _euclidean,
    "softmax": _softmax,
    "sigmoid": _sigmoid,
    "asymmetric": _asymmetric,
}
