import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.data.inference import Inference
from mlcls_tf.runtime import devices
from mlcls_tf.runtime.cluster import Cluster


@pytest.fixture
def squares():
    """An `Inference` that squares the rows in batches of 4, and its count of steps so far."""
    steps = tf.Variable(0)

    def function(batch):
        steps.assign_add(1)
        return {"square": batch["row"] ** 2}

    cluster = Cluster(tf.distribute.OneDeviceStrategy("/CPU:0"))
    return lambda: Inference(cluster, lambda keys: {"row": keys[:, 0]}, function, 4, 100), steps


def test_results_follow_the_rows_and_progress_counts_each_once(squares, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    counts = []
    found = squares[0]()(np.array([9, 2, 7, 2, 1, 0, 5]), counts.append)
    assert found["square"].tolist() == [81, 4, 49, 4, 1, 0, 25]
    assert counts == [4, 2]


def test_the_next_step_has_started_before_a_result_is_handed_over(squares, monkeypatch):
    monkeypatch.setattr(devices, "inference_batch", lambda batch, pixels: 3)
    make, steps = squares
    keys = np.column_stack([np.arange(10), np.zeros(10, np.int64)])
    seen = [(len(batch["keys"]), int(steps)) for batch in make().batches(keys)]
    assert seen == [(3, 2), (3, 3), (3, 4), (1, 4)]
    assert list(make().batches(keys[:0])) == []
