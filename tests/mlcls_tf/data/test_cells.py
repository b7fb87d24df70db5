import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data import cells


def keys_of(count):
    return np.column_stack([np.zeros(count, int), np.arange(count)])


def test_a_small_object_is_nearly_always_drawn_and_the_weights_undo_that():
    masks = np.zeros((400, 1296, 2), np.float32)
    masks[:, 7, 0], masks[:, 600:, 1] = 0.2, 1
    drawn, weights = cells.sample(cells.chances(masks), 64, keys_of(400), seed=0)
    assert (drawn == 7).any(axis=1).mean() > 0.99
    assert (drawn >= 600).mean() > 0.65
    np.testing.assert_allclose(np.mean(weights * (drawn >= 600)), 696 / 1296, atol=0.015)
    np.testing.assert_allclose(np.mean(weights * (drawn == 7)), 1 / 1296, rtol=0.05)


@given(st.integers(0, 5), st.integers(3, 6), st.integers(0, 2**20))
def test_tokens_stay_with_their_masks_whatever_else_is_in_the_batch(images, grid, seed):
    numbers = np.tile(np.arange(1 + grid**2, dtype=np.float16)[:, None], (images, 1, 3))
    batch = {"inputs": numbers}
    batch["masks"] = np.float32(numbers[:, 1:]).reshape(images, grid, grid, 3) / 64

    def sampled(start):
        part = {name: tf.constant(each[start:]) for name, each in batch.items()}
        found = cells.sampled(part, tf.constant(keys_of(images)[start:]), 2, seed)
        return {name: each.numpy() for name, each in found.items()}

    found, rest = sampled(0), sampled(1)
    assert found.keys() == {*batch, "weights"} and not found["inputs"][:, 0].any()
    assert all(len(set(each)) == 5 for each in found["inputs"][..., 0])
    np.testing.assert_allclose(found["weights"].mean(axis=(1, 2, 3)), 1, rtol=1e-5)
    np.testing.assert_array_equal(found["masks"].ravel() * 64, found["inputs"][:, 1:].ravel())
    for name in found:
        np.testing.assert_array_equal(found[name][1:], rest[name])
