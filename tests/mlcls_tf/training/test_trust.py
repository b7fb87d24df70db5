"""The weights of heads and names, on logits whose worth is known."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.training.trust import fit_trust, is_worthwhile, ranks_well


def log_odds(rng, present, gap):
    """The true log-odds from a unit Gaussian score, whose mean is `gap` higher where present."""
    return gap * (rng.normal(gap * present) - gap / 2) + np.log(0.2 / 0.8)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_useless_and_misleading_names_cost_nothing_beside_good_ones(seed):
    rng = np.random.default_rng(seed)
    present = rng.random((150, 8)) < 0.2
    head, names = log_odds(rng, present, 1.5), log_odds(rng, present, 3.5)
    names[:, 0], names[:, 1] = rng.normal(-4, 3, 150), names[:, 2]
    trust = fit_trust(head, names, present.astype(float))
    assert (trust.name[:2] < 0.1).all() and (trust.head[:2] > 0.5).all()
    assert trust.is_high[2:].all()
    assert is_worthwhile(trust, head, names, present.astype(np.int8))


def test_a_class_with_hardly_a_label_follows_the_others():
    rng = np.random.default_rng(0)
    present = rng.random((200, 10)) < 0.2
    present[:, 0] = np.arange(200) == 0
    targets = present.astype(float)
    targets[:, 1] = np.nan
    head, good = log_odds(rng, present, 2), log_odds(rng, present, 3.5)
    assert fit_trust(head, good, targets).is_high[:2].all()

    noise = rng.normal(-4, 3, present.shape)
    noise[0, 0] = 9  # By luck, the name finds the one positive.
    trust = fit_trust(head, noise, targets)
    assert (trust.name == 0).all() and (trust.head > 0.5).all()
    assert not is_worthwhile(trust, head, noise, present.astype(np.int8))


def test_a_name_that_taught_the_head_keeps_its_weight():
    rng = np.random.default_rng(0)
    present = rng.random((100, 4)) < 0.2
    head = log_odds(rng, present, 3)
    names = head + rng.normal(0, 4, head.shape)
    assert not fit_trust(head, names, present.astype(float)).is_high.any()
    trust = fit_trust(head, names, present.astype(float), taught=np.arange(4) == 1)
    assert trust.is_high.tolist() == [False, True, False, False]


def test_a_name_that_ranks_far_worse_than_the_head_is_no_teacher():
    states = np.array([[1, 1, 1, 0]] + [[0, 0, 0, 0]] * 3, np.int8)
    # The positive comes first, second or last, for an AP of 1, a half or a quarter.
    first, second, last = [3, 2, 1, 0], [2, 3, 1, 0], [0, 3, 2, 1]
    head, names = np.array([first, first, last, first]).T, np.array([first, second, last, last]).T
    assert ranks_well(head, names, states).tolist() == [True, False, True, True]
