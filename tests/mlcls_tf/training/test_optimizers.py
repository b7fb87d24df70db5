"""The optimizers against Keras's, and overflow on one replica of two.

Logical devices and workers must be set up before TensorFlow starts, so the tests of two replicas
run this file as a script.
"""

import json
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.training.optimizers import Optimization


def new_weights():
    return [
        keras.Variable(np.ones(shape, np.float32), name=name)
        for name, shape in (("kernel", (3, 2)), ("bias", (2,)))
    ]


def keras_optimizer(name, scale_loss, weights):
    if name == "sgd":
        optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    else:
        optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.3)
        optimizer.exclude_from_weight_decay(weights[1:])
    optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if scale_loss else optimizer
    optimizer.build(weights)
    return optimizer


@pytest.mark.parametrize("scale_loss", [False, True])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_a_checkpoint_of_keras_resumes_with_the_steps_of_keras(name, scale_loss):
    rng, ours, theirs = np.random.default_rng(0), new_weights(), new_weights()
    reference = keras_optimizer(name, scale_loss, theirs)
    optimizer = Optimization(name, 0.1, 0.3, (), scale_loss).build(ours)
    pairs = list(zip(ours + optimizer.variables, theirs + reference.variables, strict=True))

    def assert_same_state():
        for found, expected in pairs:
            assert found.shape == expected.shape
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-6)

    assert_same_state()
    for step in range(8):
        if step == 2:
            if scale_loss:  # Two more steps double the scale.
                reference.step_counter.assign(1998)
            for variable, stored in pairs:
                variable.assign(stored.numpy())
        size = np.inf if scale_loss and step == 5 else 1.0
        drawn = [tf.constant(size * rng.normal(size=each.shape), tf.float32) for each in ours]
        for each, weights in [(reference, theirs), (optimizer, ours)][: 1 + (step >= 2)]:
            each.learning_rate = 0.1 / (step + 1)
            each.apply([each.scale_loss(gradient) for gradient in drawn], weights)
        if step >= 2:
            assert_same_state()


def test_a_boosted_kernel_steps_ten_times_as_far_and_decays_as_the_others():
    kernel, bias = weights = new_weights()
    optimizer = Optimization("adamw", 0.01, 0.5, [kernel]).build(weights)
    optimizer.apply([tf.fill(each.shape, 4.0) for each in weights], weights)
    # Adam's first step is as long as its rate, whatever the gradient.
    np.testing.assert_allclose(kernel.numpy(), 1 - 0.01 * 0.5 - 0.1, rtol=1e-5)
    np.testing.assert_allclose(bias.numpy(), 1 - 0.01, rtol=1e-5)


@pytest.mark.parametrize("workers", [1, 2], ids=["logical devices", "workers"])
def test_an_overflow_on_the_second_replica_skips_the_step_everywhere(run_script, workers):
    replicas = [each for found in run_script(__file__, workers) for each in found]
    # The gradients are 1 and 2, then 1 and an overflow, then 1 and 2. The momentum is 0.9.
    first = 1 - 0.1 * 3
    expected = [[first, 2**15], [first, 2**14], [first - 0.9 * 0.3 - 0.3, 2**14]]
    assert len(replicas) == 2 and replicas[0] == replicas[1]
    np.testing.assert_allclose(replicas[0], expected, rtol=1e-5)


def weight_and_scale_after_each_step(cluster):
    """[local replicas, 3, 2], from steps whose gradients pass through float16."""
    strategy = cluster.strategy
    with strategy.scope():
        weight = keras.Variable(1.0, name="kernel")
        optimizer = Optimization("sgd", 0.1, scale_loss=True).build([weight])

    def replica_step(slopes):
        slope = slopes[tf.distribute.get_replica_context().replica_id_in_sync_group]
        with tf.GradientTape() as tape:
            half = tf.cast(weight.value * 1024, tf.float16)
            loss = optimizer.scale_loss(tf.cast(half, tf.float32) * slope / 1024)
        optimizer.apply(tape.gradient(loss, [weight.value]), [weight])
        return tf.stack([weight.value.read_value(), optimizer.scale_loss(1.0)])

    step = tf.function(lambda slopes: strategy.run(replica_step, (slopes,)), autograph=False)
    results = [step(tf.constant([1.0, second])) for second in (2.0, 1e4, 2.0)]
    return np.stack([strategy.experimental_local_results(each) for each in results], axis=1)


if __name__ == "__main__":
    if "TF_CONFIG" not in os.environ:
        cpu, logical = (
            tf.config.list_physical_devices("CPU")[0],
            tf.config.LogicalDeviceConfiguration,
        )
        tf.config.set_logical_device_configuration(cpu, [logical(), logical()])
    cluster = Cluster()
    print(json.dumps(weight_and_scale_after_each_step(cluster).tolist()))
    cluster.wait()
