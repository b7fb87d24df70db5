import dataclasses

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network

from mlcls_tf.encoders.layers import Projection
from mlcls_tf.heads import maps
from mlcls_tf.runtime.precision import Runtime, choose_runtime
from mlcls_tf.training.objectives import freeze_blocks
from tfrecords_tools.base.errors import UserError

DINO = {"patch_size": 8, "num_layers": 2, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 16}
ARCHITECTURES = {
    "light_cnn": Architecture("light_cnn", 32, 3, 8),
    "dilated_vgg16": Architecture("dilated_vgg16", 32, 3, 8),
    "dinov2": Architecture("dinov2", 32, 3, preset=DINO),
}
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)


def randomised(architecture):
    keras.utils.set_random_seed(0)
    network, rng = Network(architecture, Runtime()), np.random.default_rng(0)
    for weight in network.named_weights().values():
        if not weight.numpy().any():
            weight.assign(rng.normal(0, 0.01, weight.shape))
    return network


@pytest.mark.parametrize("trunk", ARCHITECTURES)
def test_every_runtime_gives_the_same_answer(trunk):
    network = randomised(ARCHITECTURES[trunk])
    expected = network.classifier(IMAGES)
    shapes = {name: each.shape for name, each in expected.items()}
    assert shapes == {"activation": (2, 4, 4, 3), "classification": (2, 3)}
    size = np.abs(expected["activation"]).max()
    for runtime, tolerance in (
        (Runtime(cpu_kernels=True, least_batch=2), 1e-3),
        (Runtime("mixed_bfloat16", True), 0.1),
    ):
        other = Network(network.architecture, runtime)
        for name, value in network.get_weights().items():
            other.named_weights()[name].assign(value)
        found = other.classifier(IMAGES)["activation"]
        assert found.dtype == tf.float32
        np.testing.assert_allclose(found, expected["activation"], atol=tolerance * size)
        alone = other.classifier(IMAGES[:1])["activation"]
        np.testing.assert_allclose(alone, expected["activation"][:1], atol=tolerance * size)


@pytest.mark.parametrize("trunk", ARCHITECTURES)
def test_a_replica_without_images_has_no_gradient(trunk):
    runtime = dataclasses.replace(choose_runtime("auto", trunk != "light_cnn"), least_batch=1)
    model = Network(ARCHITECTURES[trunk], runtime).classifier

    @tf.function(input_signature=[tf.TensorSpec([None, 32, 32, 3])])
    def gradients(images):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(images)["classification"])
        return tape.gradient(loss, model.trainable_weights)

    assert not any(np.any(each) for each in gradients(IMAGES[:0]))


@pytest.mark.parametrize(("stride", "grid"), [(8, 41), (16, 21)])
def test_the_vgg_has_deeplabs_size(stride, grid):
    network = Network(Architecture("dilated_vgg16", 321, 20, stride), Runtime())
    assert network.grid == grid
    assert round(network.classifier.count_params() / 1e6, 1) == 20.5
    dilations = (
        network.trunk.get_layer("block5_conv1").dilation,
        network.top.get_layer("fc6").dilation,
    )
    assert dilations == {8: (2, 12), 16: (1, 6)}[stride]


@pytest.mark.parametrize("window", [1, 3])
def test_a_projection_is_a_convolution(window):
    layer, images = Projection(4, window), IMAGES[:, :6, :6] / 255
    found = layer(images)
    np.testing.assert_allclose(
        found, tf.nn.conv2d(images, layer.kernel, window, "VALID"), atol=1e-5
    )


def test_pooling_by_hand_and_on_any_grid():
    evidence = tf.math.log(tf.reshape([1.0, 2, 3, 10], [1, 2, 2, 1]))
    for grid in (evidence, tf.tile(evidence, [1, 3, 3, 1])):
        np.testing.assert_allclose(maps.LogMeanExp()(grid), [[np.log(4)]], rtol=1e-6)


def test_softmax_log_odds_do_not_saturate():
    found = maps.softmax_log_odds(tf.constant([[0, np.log(3)], [40, 0]], tf.float32))
    np.testing.assert_allclose(found, [[-np.log(3), np.log(3)], [40, -40]], rtol=1e-5)


def test_fusion_is_the_maximum_of_the_two_probabilities():
    network = randomised(Architecture("light_cnn", 32, 9, annotator_width=8, max_labels=2))
    network.top.get_layer("evidence").offset.assign(np.linspace(-5, 2, 9))
    found = network.scores(network.trunk(IMAGES))
    cnn, rnn = scipy.special.expit(found["cnn"].numpy()), found["rnn_scores"].numpy()
    assert (cnn > rnn).any() and (cnn < rnn).any()
    np.testing.assert_allclose(tf.sigmoid(found["cnn_rnn"]), np.maximum(cnn, rnn), rtol=1e-4)


@pytest.mark.parametrize("trunk", ["light_cnn", "dilated_vgg16"])
@pytest.mark.parametrize("step", [1, -1])
def test_two_views_are_the_mean_of_two_networks(trunk, step):
    large = randomised(ARCHITECTURES[trunk])
    shape = dataclasses.replace(large.architecture, image_size=16)
    small = Network(shape, Runtime())
    shape = dataclasses.replace(shape, second_size=32, second_mirrored=step < 0)
    both = Network(shape, Runtime(cpu_kernels=True, least_batch=3))
    for name, value in large.get_weights().items():
        for network in (small, both):
            network.named_weights()[name].assign(value)
    first = small.scores(small.trunk(IMAGES.reshape(2, 16, 2, 16, 2, 3).mean(axis=(2, 4))))
    second = large.scores(large.trunk(IMAGES[:, :, ::step]))
    found = both.scores(*both.feature_function(1)(IMAGES))
    np.testing.assert_allclose(found["cnn"], (first["cnn"] + second["cnn"]) / 2, atol=2e-3)
    corners = first["evidence"] + second["evidence"][:, ::3, ::step][:, :, ::3]
    np.testing.assert_allclose(found["evidence"][:, ::3, ::3], corners / 2, atol=2e-3)


def test_dinov2_is_exact_on_a_few_images_and_close_when_compiled_in_bfloat16():
    exact = randomised(ARCHITECTURES["dinov2"])
    mixed = Network(exact.architecture, Runtime("mixed_bfloat16"))
    for name, value in exact.get_weights().items():
        mixed.named_weights()[name].assign(10 * value if value.ndim == 2 else value)
    mixed.round_trunk()
    assert not (mixed.trunk.get_layer("block1").qkv.kernel.numpy().view(np.uint32) % 2**16).any()
    exact.trunk.set_weights(mixed.trunk.get_weights())
    expected = exact.trunk(IMAGES)
    few, many = (np.abs(mixed.feature_function(n)(IMAGES)[0] - expected).max() for n in (1, 1000))
    assert few < 1e-5 < many < 0.05


def test_frozen_blocks():
    network = Network(ARCHITECTURES["dinov2"], Runtime())
    with pytest.raises(UserError, match="only 2 blocks"):
        freeze_blocks(network, 3)
    freeze_blocks(network, 1)
    owners = {weight.path.split("/")[0] for weight in network.trunk.trainable_weights}
    assert owners == {"block2", "block2_norm"}


@pytest.mark.parametrize(
    ("capability", "policy"), [(6, "float32"), (7, "mixed_float16"), (9, "mixed_bfloat16")]
)
def test_precision_follows_the_gpu(monkeypatch, capability, policy):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    details = {"compute_capability": (capability, 0)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: details)
    assert choose_runtime() == Runtime(policy, cpu_kernels=False)
