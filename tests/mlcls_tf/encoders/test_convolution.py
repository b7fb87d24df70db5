import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.encoders import convolution

METHODS = [convolution.direct, convolution.skipping_padding, convolution.winograd]


def by_definition(images, kernel, dilation):
    side = images.shape[1]
    padded = tf.pad(images, [[0, 0], [dilation] * 2, [dilation] * 2, [0, 0]])
    return sum(
        tf.einsum(
            "nyxi,io->nyxo",
            padded[:, y * dilation :, x * dilation :][:, :side, :side],
            kernel[y, x],
        )
        for y in range(3)
        for x in range(3)
    )


def results(function, images, kernel, weights, dilation):
    with tf.GradientTape() as tape:
        tape.watch([images, kernel])
        outputs = function(images, kernel, dilation)
    return [outputs, *tape.gradient(outputs, [images, kernel], weights)]


@pytest.mark.parametrize("method", METHODS)
@given(st.integers(1, 19), st.sampled_from([1, 2, 6, 12]), st.integers(1, 3))
def test_values_and_gradients_equal_the_definition(method, side, dilation, batch):
    rng = np.random.default_rng(side)
    shapes = (batch, side, side, 3), (3, 3, 3, 2), (batch, side, side, 2)
    images, kernel, weights = (tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes)

    if method is convolution.direct:
        dilation = 1  # Its dilated values are checked in the network's test of runtimes.

    pairs = (results(each, images, kernel, weights, dilation) for each in (method, by_definition))
    for found, expected in zip(*pairs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def rounds_bfloat16_products():
    """Without bfloat16 instructions TensorFlow truncates them, which doubles every error."""
    terms = tf.constant([[256.0, 1.5]] * 2, tf.bfloat16)
    return bool(np.all(tf.cast(terms @ tf.ones_like(terms), tf.float32) == 258))


@pytest.mark.skipif(not rounds_bfloat16_products(), reason="this processor has no bfloat16")
@given(st.integers(1, 12), st.sampled_from([1, 2]))
def test_winograd_in_bfloat16_stays_within_a_hundredth(side, dilation):
    rng = np.random.default_rng(side)
    shapes = (2, side, side, 32), (3, 3, 32, 16), (2, side, side, 16)
    rounded = [tf.constant(rng.normal(size=shape), tf.bfloat16) for shape in shapes]
    exact = [tf.cast(each, tf.float32) for each in rounded]
    pairs = (
        results(convolution.winograd, *rounded, dilation),
        results(by_definition, *exact, dilation),
    )
    for found, expected in zip(*pairs, strict=True):
        error = np.linalg.norm(tf.cast(found, tf.float32) - expected)
        assert error < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("method", [convolution.winograd, convolution.skipping_padding])
def test_an_empty_batch(method):
    assert method(tf.zeros([0, 7, 7, 3]), tf.ones([3, 3, 3, 2]), 2).shape == (0, 7, 7, 2)


def test_dilated_gradients_without_onednn():
    script = """
import tensorflow as tf
from mlcls_tf.encoders.convolution import Conv3x3
from mlcls_tf.runtime.precision import choose_runtime
runtime = choose_runtime()
images, layer = tf.Variable(tf.ones([1, 3, 3, 1])), Conv3x3(1, 2, runtime, "conv")
layer(images)
kernel = layer.kernel
kernel.assign(tf.ones([3, 3, 1, 1]))
with tf.GradientTape() as tape:
    outputs = layer(images)
print(*(each.numpy().astype(int).ravel() for each in tape.gradient(outputs, [images, kernel])))
"""
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "[4 2 4 2 1 2 4 2 4] [1 3 1 3 9 3 1 3 1]", done.stderr
