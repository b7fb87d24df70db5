import types

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from mlcls_tf.serving.rows import Row


@given(st.floats(0, 1), st.lists(st.floats(-2e-6, 2e-6) | st.floats(-1, 1), min_size=1))
@example(0.8, [0, -1e-16, 1e-16, -4e-7, 4e-7])
@example(0.1234564, [0, -1e-8, 1e-8])
@example(1.0, [0, -1e-16])
def test_rounding_moves_no_score_across_the_threshold(threshold, gaps):
    exact = np.clip(threshold + np.array(gaps), 0, 1)
    scores = {str(at): score for at, score in enumerate(exact)}
    labels = [name for name, score in scores.items() if score >= threshold]
    written = Row.of(types.SimpleNamespace(labels=labels, scores=scores)).scores
    assert [name for name, score in written.items() if score >= threshold] == labels
    values = np.array(list(written.values()))
    assert (values == [float(f"{each:.6f}") for each in values]).all()
    assert np.abs(values - exact).max() < 1.001e-6
    assert (np.diff(values[np.argsort(exact)]) >= 0).all()
