import dataclasses
import json
import re
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import mlcls_tf
from mlcls_tf.encoders import eight_bits
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime.precision import choose_runtime
from tests.mlcls_tf.tiny_models import IMAGES, SPECS, build
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records


@settings(derandomize=True, max_examples=50, deadline=None)
@given(arrays(np.float32, (6, 4), elements=st.integers(-999, 999).map(lambda at: at / 8)))
def test_a_kernel_rounds_to_its_nearest_step_and_then_stays(kernel):
    integers, steps = eight_bits.quantized(kernel)
    assert int(abs(integers).max()) * 255 * 2 < 2**15, "A pair of products must fit in 16 bits."
    assert (np.abs(integers * steps - kernel) <= np.abs(kernel).max(axis=0) / 125).all()
    np.testing.assert_array_equal(eight_bits.quantized(integers * steps)[0], integers)


@pytest.mark.parametrize("name", [name for name in SPECS if SPECS[name].facts.quantizable])
def test_the_features_are_near_the_float_graphs_and_ignore_the_batch(name):
    spec, plain = SPECS[name].quantized(True), build([SPECS[name]])
    quick = build([spec], choose_runtime("float32"), like=plain)
    (encoder,) = quick.encoders
    assert encoder.cache_key() != plain.encoders[0].cache_key()
    encoder.round_kernels()
    expected = build([spec], like=quick).encoders[0](IMAGES)
    traced = tf.function(encoder.__call__, [tf.TensorSpec([None, 32, 32, 3])], autograph=False)
    found = traced(IMAGES)
    assert 1e-4 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.02
    np.testing.assert_array_equal(traced(IMAGES[2:]), found[2:])
    assert traced(IMAGES[:0]).shape == (0, *found.shape[1:])


def test_the_patches_are_multiplied_outside_tensorflow_whose_sums_depend_on_onednn():
    model = build([SPECS["dinov2"].quantized(True)], choose_runtime("float32"))
    layer = model.encoders[0].trunk.get_layer("block1_patches")
    kernel, bias = layer.get_weights()
    windows = IMAGES.reshape(3, 4, 8, 4, 8, 3).astype(np.float64)
    expected = np.einsum("nyixjc,ijcd->nyxd", windows, kernel).astype(np.float32) + bias
    np.testing.assert_allclose(layer(IMAGES), expected, atol=1e-3)
    graph = tf.function(layer).get_concrete_function(IMAGES).graph
    assert not [op for op in graph.get_operations() if "MatMul" in op.type or "Conv" in op.type]


def test_a_huge_token_does_not_round_the_others_away():
    rng = np.random.default_rng(0)
    norm = [np.ones(8, np.float32), np.zeros(8, np.float32)]

    def dense(kernel):
        return [np.float32(kernel), np.zeros(kernel.shape[1], np.float32)]

    # Attention adds nothing. A positive first channel makes the MLP's hidden layer huge.
    up, down = np.eye(8), np.eye(8)
    up[0, 0] = 1e4
    weights = [norm, dense(np.zeros((8, 24))), dense(np.zeros((8, 8))), norm]
    run = eight_bits.block(
        [*weights, dense(up), dense(down)], np.ones((2, 8), np.float32), 1, "gelu", 1e-6
    )
    tokens = rng.normal(size=(1, 5, 8)).astype(np.float32)
    tokens[0, :, 0] = [3, -3, -3, -3, -3]
    normalised = (tokens - tokens.mean(2, keepdims=True)) / tokens.std(2, keepdims=True)
    expected = tokens + tf.nn.gelu(normalised @ np.float32(up))
    np.testing.assert_allclose(run(tokens)[:, 1:], expected[:, 1:], atol=0.03)


@pytest.fixture
def config(tiny_records, tiny_preset, tmp_path, no_monitor):
    places = {"model_dir": str(tmp_path / "model"), "cache_dir": str(tmp_path / "cache")}
    data = {"records_dir": str(tiny_records), "trunk": str(tiny_preset), "image_size": 32}
    return TrainConfig(**places, **data, head_epochs=2, quantize=True)


def test_a_quantized_model_is_scored_as_predict_runs_it(config, tmp_path, read_scores, capsys):
    train(config)
    said, warned = capsys.readouterr()
    assert "The trunk runs in 8 bits" in said and "has not finished" not in warned
    assert re.search(r"float32: on 24 photos, .* of 144 labels differ", said)
    test = Records(config.records_dir).examples("test")
    found = mlcls_tf.load(config.model_dir).predict_many(map(test.image, range(len(test))))
    ids, scores = read_scores(config.model_dir)
    by_id = {name: list(each.scores.values()) for name, each in zip(test.ids, found, strict=True)}
    np.testing.assert_allclose([by_id[name] for name in ids], scores, atol=0.002)
    assert b"PyFunc" not in (tmp_path / "model/saved_model/saved_model.pb").read_bytes()

    with pytest.raises(UserError, match="--quantize was True"):
        train(dataclasses.replace(config, quantize=False))
    child = {"model_dir": str(tmp_path / "child"), "init_from": config.model_dir}
    train(dataclasses.replace(config, quantize=False, **child))
    assert not StoredModel.open(tmp_path / "child").encoders[0].is_quantized
    assert json.loads((tmp_path / "child/summary.json").read_text())["features_computed"] == 72


def test_what_cannot_be_quantized_is_refused_before_training(config, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="needs a trunk that stays frozen"):
        dataclasses.replace(config, epochs=1)
    with pytest.raises(UserError, match="DINOv2 and SigLIP only"):
        dataclasses.replace(config, trunk="dilated_vgg16")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r'--quantize needs onnxruntime.*"\.\[onnx\]"'):
        train(config)
    assert not (tmp_path / "model" / "checkpoints").exists()
