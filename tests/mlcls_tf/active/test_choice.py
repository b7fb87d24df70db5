import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.active import choice
from mlcls_tf.active.space import Space


def clusters(sizes):
    """Tight clusters of these sizes, and each row's cluster."""
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    return np.eye(16)[kinds] + np.random.default_rng(0).normal(0, 0.01, (len(kinds), 16)), kinds


def first(count, vectors, need, labelled=()):
    rows = np.setdiff1d(np.arange(len(vectors)), labelled)
    space = Space(np.zeros(16, np.float32), np.ones(16, np.float32))
    best = choice.ranked(vectors, space, rows, need[rows], vectors[list(labelled)])
    return list(itertools.islice(best, count))


@pytest.mark.parametrize("most", [2000, 60])
def test_each_kind_of_photo_comes_once_before_any_comes_twice(most, monkeypatch):
    monkeypatch.setattr(choice, "_MOST_CANDIDATES", most)
    vectors, kinds = clusters([15, 60, 30, 45])
    assert sorted(kinds[first(4, vectors, np.ones(150))]) == [0, 1, 2, 3]
    assert sorted(kinds[first(3, vectors, np.ones(150), labelled=[20])]) == [0, 2, 3]


def test_doubt_outweighs_numbers():
    vectors, kinds = clusters([50, 5])
    assert kinds[first(1, vectors, np.ones(55))] == 0
    assert kinds[first(1, vectors, np.where(kinds, 1, 0.01))] == 1


def test_doubt_about_a_rare_class_counts_most():
    scores = np.array([[0.5, 0], [0, 0.5], [1, 0], [1, 0], [0, 1]])
    common, rare, *sure = choice.needs(scores, positives=np.array([20, 1]))
    assert rare > common > max(sure) > 0


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 40), st.booleans())
def test_every_candidate_is_given_once(count, are_alike):
    rng = np.random.default_rng(count)
    vectors = rng.normal(size=(count, 16)) * (not are_alike)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "_MOST_CANDIDATES", 12)
        assert sorted(first(None, vectors, rng.random(count) + 1e-12)) == list(range(count))
