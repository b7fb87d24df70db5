import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data.strata import Strata, group


def sampled(strata, tokens, draws, mirrored=0):
    keys = np.column_stack([np.zeros(len(draws), np.int64), draws])
    batch = {"inputs": tf.constant(np.tile(tokens, (len(draws), 1, 1)))}
    found = strata.sampled(batch, tf.constant(keys), tf.fill([len(draws)], mirrored))
    return found["inputs"].numpy(), found["weights"].numpy().reshape(len(draws), -1)


def wall(odd_cell):
    """A summary token and 18 x 18 like cells, of which one is not. Channel 0 numbers them."""
    tokens = np.random.default_rng(0).normal(0, 50, (325, 16)).astype(np.float16)
    tokens[:, 0], tokens[:, 1] = np.arange(325), 1000
    tokens[odd_cell, 1] = -1000
    return tokens


def test_an_object_of_one_cell_is_always_drawn_and_the_weights_undo_that():
    inputs, weights = sampled(Strata(18, seed=0), wall(200), np.arange(300))
    numbers = inputs[:, 1:, 0].astype(float)
    assert inputs.shape == (300, 65, 16) and not inputs[:, 0, 0].any()
    assert (numbers == 200).any(axis=1).all() and len(np.unique(numbers)) == 324
    np.testing.assert_allclose(np.mean(weights * (numbers == 200)), 1 / 324, rtol=1e-5)
    np.testing.assert_allclose(np.mean(weights * numbers), 162.5, rtol=0.005)


def test_a_draw_depends_on_its_key_alone_and_a_mirror_image_has_its_own_groups():
    strata = Strata(18, seed=0)
    whole, part = (
        sampled(each, wall(200), draws)
        for each, draws in ((strata, [4, 5, 6]), (Strata(18, seed=0), [6]))
    )
    np.testing.assert_array_equal(whole[0][2:], part[0])
    assert (sampled(strata, wall(9), np.arange(20), mirrored=1)[0][..., 0] == 9).any(axis=1).all()


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 2**20))
def test_no_group_is_empty_and_groups_join_only_equal_tokens_if_they_can(count, kinds, seed):
    kind = np.random.default_rng(seed).integers(kinds, size=30)
    groups = group(np.eye(4, dtype=np.float16)[kind], count)
    assert set(groups) == set(range(count))
    assert count < kinds or all(len(set(kind[groups == each])) == 1 for each in groups)
