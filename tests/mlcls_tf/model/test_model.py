import dataclasses

import numpy as np
import pytest
import safetensors.numpy
import scipy.special
import tensorflow as tf

from mlcls_tf.encoders import dilated_vgg16
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.layers import Projection
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.training.objectives import classifier
from tests.mlcls_tf.tiny_models import IMAGES, SPECS, build


def outputs(model, images):
    return model.head([encoder(images) for encoder in model.encoders])


@pytest.mark.parametrize(("stride", "grid"), [(8, 41), (16, 21)])
def test_the_vgg_has_deeplabs_size(stride, grid):
    encoder = Encoder(EncoderSpec("dilated_vgg16", 321, output_stride=stride), Runtime())
    head = Head(HeadSpec(20), [encoder])
    assert head.grid == grid
    assert round(classifier(encoder, head).count_params() / 1e6, 1) == 20.5
    layers = encoder.trunk.get_layer("block5_conv1"), head.top.get_layer("fc6")
    assert [layer.dilation for layer in layers] == {8: [2, 12], 16: [1, 6]}[stride]


@pytest.mark.parametrize("window", [1, 3])
def test_a_projection_is_a_convolution(window):
    layer, images = Projection(4, window), IMAGES[:, :6, :6] / 255
    found = layer(images)
    expected = tf.nn.conv2d(images, layer.kernel, window, "VALID")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_fusion_is_the_maximum_of_the_two_probabilities():
    model = build([SPECS["light_cnn"]], annotator_width=8, max_labels=2)
    model.head.top.get_layer("evidence").offset.assign(np.linspace(-9, 2, 5))
    found = outputs(model, IMAGES)
    cnn, rnn = scipy.special.expit(found["cnn"].numpy()), found["rnn_scores"].numpy()
    assert (cnn > rnn).any() and (cnn < rnn).any()
    np.testing.assert_allclose(tf.sigmoid(found["cnn_rnn"]), np.maximum(cnn, rnn), rtol=1e-4)


@pytest.mark.parametrize("trunk", ["light_cnn", "dilated_vgg16"])
@pytest.mark.parametrize("step", [1, -1])
def test_two_sizes_are_the_mean_of_two_networks(trunk, step, monkeypatch):
    monkeypatch.setattr(dilated_vgg16, "_BLOCKS", ((8, 1),) * 5)
    large, spec = build([SPECS[trunk]]), dataclasses.replace(SPECS[trunk], image_size=16)
    runtime = Runtime(cpu_kernels=True, least_batch=4)
    both = build(spec.at_sizes(32, mirrored=step < 0), runtime, like=large)
    first = outputs(build([spec], like=large), IMAGES.reshape(3, 16, 2, 16, 2, 3).mean(axis=(2, 4)))
    second, found = outputs(large, IMAGES[:, :, ::step]), outputs(both, IMAGES)
    np.testing.assert_allclose(found["cnn"], (first["cnn"] + second["cnn"]) / 2, atol=2e-3)
    corners = first["evidence"] + second["evidence"][:, ::3, ::step][:, :, ::3]
    np.testing.assert_allclose(found["evidence"][:, ::3, ::3], corners / 2, atol=2e-3)
    assert [encoder.shape[0] for encoder in both.encoders] == [2, 4]


def test_weights_have_readable_names_and_a_swap_is_noticed(tmp_path):
    named = build([SPECS["dinov2"]]).named_weights()
    first, second = "encoder0/block1/mix/kernel", "encoder0/block2/mix/kernel"
    values, path = {name: each.numpy() for name, each in named.items()}, tmp_path / "w.safetensors"
    arrays.save_weights(path, dict(reversed(values.items())))
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)[first], values[first])

    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    safetensors.numpy.save_file(
        values | {first: values[second], second: values[first]}, path, metadata
    )
    with pytest.raises(arrays.DamagedFileError, match="fails its checksum"):
        arrays.load_weights(path)
