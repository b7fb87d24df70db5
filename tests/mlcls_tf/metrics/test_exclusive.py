"""Which tags count as exclusive, and what labels follow."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.metrics.decision import Decision, cross_fitted
from mlcls_tf.metrics.exclusive import Group, find_groups
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

COLOURS = ["colour=red", "colour=green", "colour=blue"]
GROUPED = Decision(
    np.ones(5), np.zeros(5), np.array([0.7, 0.2, 0.5, 0.5, 0.5]), None,
    (Group((0, 1), True), Group((2, 4), False)),
)  # fmt: skip


def labels_of(photos, *questions, seed=0):
    """Each question lists the shares of its answers. What is left over gets none."""
    rng = np.random.default_rng(seed)
    parts = [rng.multinomial(1, [*shares, 0], photos)[:, :-1] for shares in questions]
    return np.where(np.hstack(parts), PRESENT, ABSENT).astype(np.int8)


def plain_names(states):
    return [f"tag {column}" for column in range(states.shape[1])]


def test_values_of_one_key_need_few_photos():
    states = labels_of(60, [0.5, 0.3, 0.2], [0.5])
    assert find_groups(states, [*COLOURS, "big"]) == (Group((0, 1, 2), True),)
    assert find_groups(states[:6], [*COLOURS, "big"]) == ()
    assert find_groups(states, plain_names(states)) == ()


def test_a_shared_key_proves_nothing_against_the_labels():
    assert find_groups(labels_of(500, [0.3], [0.3], [0.3]), COLOURS) == ()


def test_rare_values_of_one_key_may_never_meet_by_chance():
    states = np.full((500, 3), ABSENT, np.int8)
    states[np.arange(30), np.arange(30) % 3] = PRESENT
    assert find_groups(states, COLOURS) == ()


def test_groups_are_found_without_names_and_with_rare_members():
    states = labels_of(1000, [0.9, 0.09, 0.01], [0.3], [0.25, 0.25, 0.2], [0.5, 0.5], [0.01])
    assert set(find_groups(states, plain_names(states))) == {
        Group((0, 1, 2), True),
        Group((4, 5, 6), False),
        Group((7, 8), True),
    }


def test_things_that_merely_never_meet_are_no_group():
    """Like cats, boats and trains among everyday photos."""
    states = labels_of(5000, [0.07] * 8, [0.4])
    assert find_groups(states, plain_names(states)) == ()


def test_a_few_slips_and_unknown_labels_do_not_hide_a_group():
    states = labels_of(1000, [0.5, 0.3, 0.2], [0.5])
    states[0, :3], states[1:200, 1] = PRESENT, UNKNOWN
    assert find_groups(states, [*COLOURS, "big"]) == (Group((0, 1, 2), True),)
    states[-30:, :3] = PRESENT
    assert find_groups(states, [*COLOURS, "big"]) == ()


@pytest.mark.parametrize(
    ("photos", "lacks_tags", "found"),
    [(500, None, 0), (500, False, 1), (2000, None, 1), (2000, True, 0), (150, False, 0)],
)
def test_one_tag_a_photo_counts_only_where_no_tags_can_be_missing(photos, lacks_tags, found):
    states = labels_of(photos, [0.25] * 4)
    assert len(find_groups(states, plain_names(states), lacks_tags)) == found


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(2, 1500), st.lists(st.floats(0, 1), min_size=2, max_size=30), st.booleans())
def test_independent_tags_form_no_group(photos, shares, named):
    states = labels_of(photos, *([share**3] for share in shares), seed=photos)
    names = [f"key{at // 3}={at}" for at in range(len(shares))] if named else plain_names(states)
    assert find_groups(states, names) == ()


SCORES = np.array([[0.9, 0.8, 0.6, 0.7, 0.65], [0.6, 0.3, 0.4, 0.1, 0.3], [0.3, 0.1, 0.9, 0.2, 0]])


@pytest.mark.parametrize(
    ("point", "wanted"),
    [
        ({}, [[0, 3, 4], [1], [0, 2]]),
        ({"threshold": 0.55}, [[0, 3, 4], [0], [2]]),
        ({"top_k": 2}, [[0, 3], [0, 2], [0, 2]]),
        ({"top_k": 5}, [[0, 3, 4], [0, 2, 3], [0, 2, 3]]),
    ],
)
def test_a_photo_gets_one_label_of_a_group(point, wanted):
    decision = Decision.from_json(json.loads(json.dumps(GROUPED.to_json()))).at(**point)
    assert [np.flatnonzero(row).tolist() for row in decision.labels(SCORES)] == wanted
    assert np.flatnonzero(decision.labels(SCORES[0])).tolist() == wanted[0]


def test_cross_fitted_labels_keep_to_the_groups():
    states = labels_of(200, [0.5, 0.5])
    logits = (states == PRESENT) + np.random.default_rng(0).normal(size=states.shape)
    assert set(cross_fitted(logits, states)[1].sum(axis=1)) != {1}
    assert set(cross_fitted(logits, states, groups=(Group((0, 1), True),))[1].sum(axis=1)) == {1}
