import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data.folds import assign_folds
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import UNKNOWN


def unlinked(states, folds, seed=0):
    return assign_folds(states, np.arange(len(states)), folds, seed)


def long_tailed(rows):
    shares = np.geomspace(0.005, 0.4, 30)
    return (np.random.default_rng(0).random((rows, 30)) < shares).astype(np.int8)


def test_every_class_is_shared_out_evenly():
    states = long_tailed(1003)
    folds = unlinked(states, 5)
    assert sorted(np.bincount(folds)) == [200, 200, 201, 201, 201]
    counts = np.array([states[folds == fold].sum(0) for fold in range(5)])
    assert np.ptp(counts[:, states.sum(0) < 20], axis=0).max() <= 1
    assert np.ptp(counts, axis=0).max() <= 4


def test_the_seed_decides():
    states = long_tailed(100)
    assert np.array_equal(unlinked(states, 5, seed=1), unlinked(states, 5, seed=1))
    assert not np.array_equal(unlinked(states, 5, seed=1), unlinked(states, 5, seed=2))


def test_unknown_labels_still_give_even_folds():
    assert np.bincount(unlinked(np.full((9, 2), UNKNOWN, np.int8), 3)).tolist() == [3, 3, 3]


def test_a_family_that_is_most_of_the_data_is_not_in_the_first_fold():
    families = np.concatenate([np.full(70, 500), np.arange(30)])
    folds = assign_folds(long_tailed(100), families, 10, 0)
    assert set(folds[:70]) == {9}
    assert 1 <= (folds == 0).sum() <= 10


@pytest.mark.parametrize("families", [[], [0], [4, 4, 4]])
def test_one_family_cannot_be_split(families):
    with pytest.raises(UserError, match="--val_split"):
        assign_folds(np.zeros((len(families), 2), np.int8), np.array(families, int), 5, 0)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=12), st.integers(2, 6))
def test_families_stay_whole_and_no_fold_is_needlessly_empty(sizes, count):
    families = 3 * np.repeat(np.arange(len(sizes)), sizes)
    folds = assign_folds(long_tailed(len(families)), families, count, 0)
    assert len(set(zip(families, folds, strict=True))) == len(sizes)
    assert set(folds) == set(range(min(count, len(sizes))))
