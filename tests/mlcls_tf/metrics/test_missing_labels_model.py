import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import expit

from mlcls_tf.metrics.missing_labels_model import Tagging, likelihood


def by_enumeration(shown, kept, untagged, tagged, known):
    total = 0.0
    for logits, tags, counts in zip(shown, tagged, known, strict=True):
        chance, tags = expit(kept) * expit(logits[counts]), tuple(tags[counts])
        weights = {
            way: np.where(way, chance, 1 - chance).prod() * (1 if any(way) else np.exp(untagged))
            for way in itertools.product([False, True], repeat=len(tags))
        }
        total += np.log(weights[tags] / sum(weights.values()))
    return total


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(-5, 5), st.floats(-5, 5))
def test_likelihood_and_gradient_match_an_enumeration_of_all_taggings(seed, kept, untagged):
    rng = np.random.default_rng(seed)
    shown, known = rng.normal(0, 3, (4, 3)), rng.random((4, 3)) < 0.8
    tagged = known & (rng.random((4, 3)) < 0.3)

    def slow(values):
        return by_enumeration(values[2:].reshape(4, 3), *values[:2], tagged, known)

    value, by_shown, by_kept, by_untagged = likelihood(shown, kept, untagged, tagged, known)
    point = np.r_[kept, untagged, shown.ravel()]
    assert value == pytest.approx(slow(point))
    gradient = np.r_[by_kept, by_untagged, by_shown.ravel()]
    np.testing.assert_allclose(gradient, optimize.approx_fprime(point, slow, 1e-7), atol=1e-4)


@pytest.mark.parametrize("kept", [0.5, 0.8, 1.0])
def test_recovers_the_share_of_tags_kept_and_the_true_probabilities(kept):
    rng = np.random.default_rng(0)
    true_logits = rng.normal(-2, 5, (3000, 4))
    states = (rng.random((3000, 4)) < kept * expit(true_logits)).astype(np.int8)
    useless = rng.normal(size=states.shape)
    model = Tagging.fit(states, [true_logits / 3 + 7, useless], complete=False)
    assert model.kept == pytest.approx(kept, abs=0.04)
    assert np.abs(expit(model.shown) - expit(true_logits)).mean() < 0.02


def test_chance_of_an_untagged_class_follows_bayes_rule():
    model = Tagging(np.log(np.float32([[4]])), kept=0.75, log_posterior=0)
    assert model.shown_though_untagged == pytest.approx(0.8 * 0.25 / (0.8 * 0.25 + 0.2))
