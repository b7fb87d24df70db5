import math

import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.heads.maps import LogMeanExp
from mlcls_tf.training import losses
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

# The sigmoids are 0.75, 0.5 and 0.2, and the exponentials 3, 1 and 0.25.
LOGITS = tf.constant([[math.log(3), 0.0, math.log(0.25)]])


@pytest.mark.parametrize(
    ("name", "all_known", "middle_unknown"),
    [
        ("sigmoid", -math.log(0.75 * 0.5 * 0.8), -math.log(0.75 * 0.8)),
        ("softmax", -math.log(3 / 4.25), -math.log(3 / 3.25)),
        ("euclidean", math.sqrt(0.25**2 + 0.5**2 + 0.2**2), math.hypot(0.25, 0.2)),
        (
            "asymmetric",
            -math.log(0.75) - 0.45**4 * math.log(0.55) - 0.15**4 * math.log(0.85),
            -math.log(0.75) - 0.15**4 * math.log(0.85),
        ),
    ],
)
def test_class_losses_by_hand(name, all_known, middle_unknown):
    states = tf.constant([[PRESENT, ABSENT, ABSENT], [PRESENT, UNKNOWN, ABSENT]])
    found = losses.class_loss(name, tf.tile(LOGITS, [2, 1]), states)
    np.testing.assert_allclose(found, [all_known, middle_unknown], rtol=1e-5)


@pytest.mark.parametrize("name", losses.CLASS_LOSSES)
def test_extreme_logits_and_unknown_rows_have_finite_gradients(name):
    logits = tf.Variable([[200.0, -200.0], [-200.0, 200.0], [1.0, 2.0]])
    states = tf.constant([[PRESENT, ABSENT], [PRESENT, ABSENT], [UNKNOWN, UNKNOWN]])
    with tf.GradientTape() as tape:
        found = losses.class_loss(name, logits, states)
    gradient = tape.gradient(found, logits).numpy()
    assert np.isfinite(found).all() and np.isfinite(gradient).all()
    assert found[2] == 0 and not gradient[2].any()


def test_rare_positives_are_weighted_up():
    states = np.array([[PRESENT, PRESENT]] + [[ABSENT, PRESENT]] * 9 + [[UNKNOWN, ABSENT]])
    weights = losses.rarity_weights(*((states == each).sum(0) for each in (PRESENT, ABSENT)), 0.5)
    np.testing.assert_allclose(weights, [3, 1])
    found = losses.class_loss("sigmoid", tf.zeros([2, 2]), states[:2], weights)
    np.testing.assert_allclose(found, np.log(2) * np.array([4, 2]), rtol=1e-6)


@pytest.mark.parametrize(("form", "expected"), [("norm", 5 + 2), ("rms", (5 + 2) / 2)])
def test_activation_loss_by_hand(form, expected):
    activation = np.ones((1, 2, 2, 4), np.float32)
    masks = np.zeros_like(activation)
    masks[0, :, :, 0] = [[4, 5], [1, 1]]  # Off by 3 and 4. The absent class is off by 1, 4 times.
    states = tf.constant([[PRESENT, ABSENT, PRESENT, UNKNOWN]])
    boxed = tf.constant([[True, False, False, True]])
    np.testing.assert_allclose(
        losses.activation_loss(activation, masks, boxed, states, form), [expected]
    )


def test_activation_loss_has_a_gradient_at_zero():
    activation = tf.Variable(tf.zeros([1, 2, 2, 1]))
    with tf.GradientTape() as tape:
        found = losses.activation_loss(
            activation, tf.zeros([1, 2, 2, 1]), [[False]], tf.constant([[ABSENT]]), "norm"
        )
    np.testing.assert_array_equal(tape.gradient(found, activation), np.zeros((1, 2, 2, 1)))


def test_peak_loss_by_hand():
    """The cells' odds are 1, 2, 3 and 4, for each of five classes."""
    evidence = tf.math.log(tf.tile(tf.reshape([1.0, 2, 3, 4], [1, 2, 2, 1]), [1, 1, 1, 5]))
    masks = np.zeros((1, 2, 2, 5), np.float32)
    masks[0, 0, 1, 0] = 0.01  # A box far smaller than its cell counts as the whole cell.
    masks[0, 1, :, 1] = [3, 0.5]  # Three boxes in one cell count once.
    masks[0, 0, 0, 2] = 1
    states = tf.constant([[PRESENT, PRESENT, UNKNOWN, PRESENT, ABSENT]])
    inside = -math.log(2 / 10) - math.log((3 + 4 / 2) / 10)
    outside = math.log(1 + (1 + 3 + 4) / 4) + math.log(1 + (1 + 2) / 4)
    found = losses.peak_loss(evidence, masks, states, LogMeanExp())
    np.testing.assert_allclose(found, [inside + outside], rtol=1e-5)


def test_a_weighted_cell_counts_as_so_many_cells():
    activation, states = np.float32([3, 1]).reshape(1, 1, 2, 1), tf.constant([[ABSENT]])
    weights = np.float32([0.5, 1.5]).reshape(1, 1, 2, 1)
    found = losses.activation_loss(activation, 0 * activation, [[False]], states, "rms", weights)
    np.testing.assert_allclose(found, [math.sqrt((9 + 1 + 1 + 1) / 4)], rtol=1e-6)
