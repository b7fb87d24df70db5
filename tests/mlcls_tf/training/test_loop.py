"""The loop's arithmetic. Logical devices must be set before TensorFlow starts, so the comparison
of one replica with two runs this file as a script."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data import cached
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.loop import Loop, Objective, Schedule
from mlcls_tf.training.losses import class_loss
from mlcls_tf.training.objectives import classifier
from mlcls_tf.training.optimizers import Optimization


def run(cluster, objective, optimization, rows, batch_size):
    schedule = Schedule(np.arange(rows), 1, batch_size, 0)
    Loop(cluster, objective, optimization, 0).run(schedule, Journal())


@given(st.integers(1, 200), st.integers(1, 40), st.integers(0, 99))
def test_an_epoch_sees_every_row_once_in_even_batches(count, batch_size, seed):
    schedule = Schedule(2 * np.arange(count), 2, batch_size, seed)
    batches = [schedule.batch_at(step)[:, 0] for step in range(schedule.steps)]
    for epoch in (batches[: schedule.epoch_steps], batches[schedule.epoch_steps :]):
        assert sorted(np.concatenate(epoch)) == list(range(0, 2 * count, 2))
    sizes = list(map(len, batches))
    assert max(sizes) <= min(batch_size, min(sizes) + 1)


@pytest.mark.parametrize("scale_loss", [False, True])
def test_one_sgd_step_by_hand(scale_loss):
    cluster = Cluster()
    with cluster.strategy.scope():
        layer = keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")
        layer.build((None, 1))
    load = cached.from_arrays(x=np.array([[1], [2], [6]], np.float32))
    objective = Objective(
        layer, layer.weights, load, lambda batch: {"total": layer(batch["x"])[:, 0]}
    )
    run(cluster, objective, Optimization("sgd", 0.01, 0.5, [layer.bias], scale_loss), 3, 3)
    # The kernel's gradient is the mean input plus the decay; the bias has no decay, and is boosted.
    np.testing.assert_allclose(layer.kernel, [[1 - 0.01 * (3 + 0.5)]], rtol=1e-6)
    np.testing.assert_allclose(layer.bias, [1 - 0.1], rtol=1e-6)


def test_two_devices_take_the_same_steps_as_one():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for moved, difference in json.loads(done.stdout.splitlines()[-1]):
        assert moved > 1e-2 and difference < 1e-5


def weights_after(cluster, rows, batch_size, scale_loss):
    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    with cluster.strategy.scope():
        encoder = Encoder(EncoderSpec("light_cnn", 32), choose_runtime("float32"))
        model = classifier(encoder, Head(HeadSpec(2), [encoder]))
    before = model.get_weights()

    def losses(batch):
        logits = model(batch["images"], training=True)["classification"]
        return {"total": class_loss("sigmoid", logits, batch["states"])}

    images = rng.uniform(0, 255, (rows, 32, 32, 3)).astype(np.float32)
    load = cached.from_arrays(images=images, states=rng.integers(0, 2, (rows, 2)))
    objective = Objective(model, model.trainable_weights, load, losses)
    run(cluster, objective, Optimization("sgd", 1e-3, 0.1, (), scale_loss), rows, batch_size)
    return [
        np.concatenate([each.ravel() for each in side]) for side in (before, model.get_weights())
    ]


if __name__ == "__main__":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    clusters = Cluster(tf.distribute.MirroredStrategy(["CPU:0"])), Cluster()
    assert clusters[1].strategy.num_replicas_in_sync == 2
    results = []
    # Batches of 3 and 4, then of 1 and 2, which leaves a replica with nothing.
    for case in ((7, 4, False), (3, 2, True)):
        (before, one), (_, two) = (weights_after(cluster, *case) for cluster in clusters)
        results.append([float(np.abs(one - before).max()), float(np.abs(one - two).max())])
    print(json.dumps(results))
