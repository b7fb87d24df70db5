import numpy as np

from benchmarks.ablation import climb
from benchmarks.annotator import marginals
from benchmarks.studies import gain


def test_the_ladder_goes_on_until_the_best_lambda_is_inside_it():
    assert list(climb(lambda at: -abs(at - 50))) == [0.75, 3, 12, 48, 192]
    assert list(climb(lambda at: -abs(at - 3))) == [0.75, 3, 12]
    assert max(climb(lambda at: at)) == 3 * 4**5


def test_marginals_count_a_label_at_whichever_step_it_comes():
    # Two labels and "stop" are equally likely, so a label comes before "stop" half of the time.
    found = marginals(lambda images, _: np.zeros((len(images), 3)), np.zeros((200, 1)), 2, 2)
    np.testing.assert_allclose(found.mean(axis=0), [0.5, 0.5], atol=0.02)


def test_a_gain_is_paired():
    old = np.array([0.5, 0.1, 0.9, 0.4])
    assert gain(old, old + np.array([0.03, 0.02, 0.03, 0.04])) == "+3.0 (+1.0 to +5.0)"
