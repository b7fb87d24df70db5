"""What every trunk must do. A new row of the table needs a tiny entry in `tiny_models.SPECS`."""

import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.encoders import dilated_vgg16, resnet, weights
from mlcls_tf.encoders.table import TRUNKS
from mlcls_tf.model.folder import StoredModel, Validation
from mlcls_tf.runtime.precision import Runtime, choose_runtime
from mlcls_tf.training.objectives import classifier
from tests.mlcls_tf.tiny_models import IMAGES, SPECS, build
from tfrecords_tools.base.errors import UserError

each_trunk = pytest.mark.parametrize("name", SPECS)


@pytest.fixture(scope="module")
def plain():
    """Gives a trunk's model in float32. VGG16 and the ResNet are narrowed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dilated_vgg16, "_BLOCKS", ((8, 1), (8, 1), (8, 1), (256, 1), (8, 2)))
        patch.setattr(resnet, "_FILTERS", (8, 16))
        yield functools.cache(lambda name: build([SPECS[name]]))


def traced(model):
    return tf.function(model.__call__, [tf.TensorSpec([None, 32, 32, 3])], autograph=False)


def test_every_row_of_the_table_is_tested():
    assert {spec.kind for spec in SPECS.values()} == set(TRUNKS)


@each_trunk
def test_a_model_folder_gives_back_the_same_model(plain, name, tmp_path):
    model, validation = plain(name), Validation("val", "", "val", "")
    parts = (model.classes, (SPECS[name],), model.head.spec, {"cnn": model.decision}, "cnn")
    StoredModel(tmp_path, *parts, True, validation, "", "").write(model, {})
    again = StoredModel.open(tmp_path).load(Runtime())
    expected, found = model(IMAGES), again(IMAGES)
    assert found["maps"].shape == (3, model.head.grid, model.head.grid, 5)
    assert np.ptp(expected["logits"], axis=0).min() > 1e-6, "The images make a difference."
    for key in expected:
        np.testing.assert_array_equal(found[key], expected[key])
    assert again.encoders[0].cache_key() == model.encoders[0].cache_key()
    assert not any("#" in key for key in model.head.named_weights())


@each_trunk
@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-4), ("mixed_bfloat16", 0.02)])
def test_fast_arithmetic_is_close_and_ignores_the_batch(plain, name, policy, tolerance):
    runtime = Runtime(policy, cpu_kernels=True, least_batch=2, xla=True)
    fast = traced(build([SPECS[name]], runtime, like=plain(name)))
    together = fast(IMAGES)["scores"]
    assert together.dtype == tf.float32
    np.testing.assert_allclose(together, plain(name)(IMAGES)["scores"], atol=tolerance)
    np.testing.assert_allclose(fast(IMAGES[2:])["scores"], together[2:], atol=0.002)


@each_trunk
def test_gradients_reach_the_unfrozen_blocks_and_an_empty_batch_has_none(plain, name):
    runtime = dataclasses.replace(choose_runtime("float32"), least_batch=1)
    model = build([SPECS[name]], runtime, like=plain(name))
    encoder = model.encoders[0]
    with pytest.raises(UserError, match=r"has only \d+ blocks"):
        encoder.freeze_blocks(99)
    before = len(encoder.trunk.trainable_weights)
    encoder.freeze_blocks(1)
    assert 0 < len(encoder.trunk.trainable_weights) < before
    network = classifier(encoder, model.head)

    @tf.function(input_signature=[tf.TensorSpec([None, 32, 32, 3])], autograph=False)
    def gradients(images):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(network(images, training=True)["classification"])
        return tape.gradient(loss, encoder.trunk.trainable_weights)

    assert np.any(gradients(IMAGES)[0])
    assert not any(np.any(each) for each in gradients(IMAGES[:0]))


@each_trunk
def test_rounding_leaves_kernels_that_bfloat16_holds_exactly(plain, name):
    encoder = build([SPECS[name]], Runtime("mixed_bfloat16"), like=plain(name)).encoders[0]
    key = encoder.cache_key()
    encoder.round_kernels()
    kernels = [v for k, v in weights.values_of(encoder.named_weights()).items() if "kernel" in k]
    rounded = [not (each.view(np.uint32) % 2**16).any() for each in kernels]
    assert np.mean(rounded) > 0.5 and encoder.cache_key() != key
