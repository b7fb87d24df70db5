import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data.folds import assign_folds
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT, UNKNOWN


def unlinked(states, folds, seed=0):
    return assign_folds(states, [""] * len(states), list(map(str, range(len(states)))), folds, seed)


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


def test_links_are_transitive_and_a_group_is_not_a_digest():
    states = np.full((5, 1), PRESENT, np.int8)
    folds = assign_folds(states, ["g", "g", "", "", "a"], ["a", "b", "b", "c", "d"], 5, 0)
    assert folds[0] == folds[1] == folds[2]
    assert sorted(folds[2:]) == [0, 1, 2]


@pytest.mark.parametrize("groups", [[], [""], ["g", "g", "g"]])
def test_one_unit_cannot_be_split(groups):
    states = np.zeros((len(groups), 2), np.int8)
    with pytest.raises(UserError, match="--val_split"):
        assign_folds(states, groups, list(map(str, range(len(groups)))), 5, 0)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=12), st.integers(2, 6))
def test_groups_stay_whole_and_no_fold_is_needlessly_empty(sizes, count):
    groups = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    digests = list(map(str, range(len(groups))))
    folds = assign_folds(long_tailed(len(groups)), list(groups), digests, count, 0)
    assert len(set(zip(groups, folds, strict=True))) == len(sizes)
    assert set(folds) == set(range(min(count, len(sizes))))
