import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.active import probe


def ridge(points, targets):
    """Weights and then the bias, by the normal equations with a penalty of 0.3."""
    design = np.c_[points, np.ones(len(points))]
    return np.linalg.solve(design.T @ design + 0.3 * np.eye(design.shape[1]), design.T @ targets)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(0, 1000))
def test_it_equals_refitting_without_each_family(count, seed):
    rng = np.random.default_rng(seed)
    points, families = rng.normal(0, 0.4, (count, 6)), rng.integers(0, count, count)
    targets = rng.integers(0, 2, (count, 4)).astype(float)
    targets[rng.random(targets.shape) < [0, 0.15, 0.6, 1]] = np.nan
    found = probe.fit_probe(points, targets, families, penalties=[0.3])

    for column, own in enumerate(targets.T):
        known = ~np.isnan(own)
        weights = [*found.weights[:, column], found.bias[column]]
        np.testing.assert_allclose(weights, ridge(points[known], own[known]), atol=1e-4)
        for row in np.flatnonzero(known):
            rest = known & (families != families[row])
            expected = np.append(points[row], 1) @ ridge(points[rest], own[rest])
            assert abs(found.held_out[row, column] - expected) < 1e-4


def test_noise_is_not_fitted_as_closely_as_signal():
    rng = np.random.default_rng(0)
    points = rng.normal(0, 0.2, (60, 25))
    targets = {"noise": rng.integers(0, 2, (60, 1)), "signal": points[:, :1] + 0.5}
    for name, penalty in (("noise", 3.0), ("signal", 0.03)):
        free, fixed = (
            probe.fit_probe(points, targets[name].astype(float), np.arange(60), *given)
            for given in ([], [[penalty]])
        )
        np.testing.assert_allclose(free.weights, fixed.weights)
