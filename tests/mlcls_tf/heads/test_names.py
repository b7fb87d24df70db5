"""The names' head against its formula, and in the exports."""

import importlib

import numpy as np
import pytest
from scipy.special import logsumexp

from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import build_encoders
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.names import NO_CEILING, NamedHead, NameScores
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.model import Model
from mlcls_tf.runtime.precision import Runtime
from tests.mlcls_tf import tiny_models

TEXTS, DEPTH = 300, 64


def fill(scores, scale, seed=0):
    rng = np.random.default_rng(seed)
    texts = rng.normal(size=(DEPTH, TEXTS))
    texts *= scale / np.linalg.norm(texts, axis=0)
    rivals = (rng.random((TEXTS, 5)) < 0.9) & ~np.eye(TEXTS, 5, dtype=bool)
    scores.set_weights([texts, rivals.astype(np.float32), np.array([0.25])])
    return texts, rivals


def test_a_class_takes_its_best_window_of_each_size_against_its_rivals():
    scores = NameScores(DEPTH, TEXTS, 5)
    texts, rivals = fill(scores, 50)
    windows = np.random.default_rng(1).normal(size=(2, 59, DEPTH)).astype(np.float32)
    found = scores(3 * windows)

    fits = windows / np.linalg.norm(windows, axis=2, keepdims=True) @ texts
    is_background = np.arange(TEXTS) >= 5
    for column in range(5):
        against = (fits - 4 * is_background)[..., rivals[:, column]]
        cells = fits[..., column] - logsumexp(against, axis=2) + 0.25
        alone = fits[..., column] - logsumexp(fits[..., rivals[:, column] & is_background], axis=2)
        for name, each in (("logits", cells), ("alone", alone)):
            best = (each[:, 0] + each[:, 1:10].max(axis=1) + each[:, 10:].max(axis=1)) / 3
            np.testing.assert_allclose(found[name][:, column], best, atol=1e-4)
        np.testing.assert_allclose(found["evidence"][:, 1, 2, column], cells[:, 19], atol=1e-4)


@pytest.fixture(scope="module")
def model():
    """A trained head and the names, whose encoder takes a smaller square than the model."""
    settings = tiny_models.DINOV2 | {"patch_size": 4, "num_layers": 1, "windows": True}
    specs = [tiny_models.SPECS["dinov2"], EncoderSpec("siglip", 28, "", settings, input_size=32)]
    encoders = build_encoders(specs, Runtime())
    head = NamedHead(HeadSpec(5, texts=TEXTS), encoders)
    built = Model(tiny_models.CLASSES, encoders, head, Decision.plain(5))
    rng = np.random.default_rng(0)
    for name, weight in built.named_weights().items():
        if name.endswith("kernel"):
            weight.assign(rng.normal(0, np.prod(weight.shape[:-1]) ** -0.5, weight.shape))
    fill(head.names, 20)
    # The first class fits so much better than its rivals that 8 bits could not hold their sum.
    texts = head.names.texts.numpy()
    whole = encoders[1](tiny_models.IMAGES).numpy()[0, 0]
    texts[:, 0] = 25 * whole / np.linalg.norm(whole)
    head.names.texts.assign(texts)
    head.blend.set_weights([np.full(5, each) for each in (0.05, 0.1, 0, NO_CEILING)])
    return built


def test_a_ceiling_holds_only_where_the_names_see_nothing(model):
    head = NamedHead(model.head.spec, model.encoders[1:])
    weights.assign(head.named_weights(), weights.values_of(model.head.named_weights()))
    head.blend.set_weights([np.zeros(5), np.zeros(5), np.full(5, 3), NO_CEILING * np.eye(5)[0]])
    # One image is all the first class, and the other all one word of the background.
    windows = np.repeat(head.names.texts.numpy().T[[0, 100], None], 59, axis=1)
    something, nothing = head([windows])["cnn"].numpy()
    assert something.tolist() == [3] * 5
    assert nothing[0] == 3 and (nothing[1:] < 0).all()


@pytest.mark.parametrize("to", ["litert", "onnx"])
@pytest.mark.parametrize(("quantize", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_exports_agree(model, to, quantize, tolerance):
    pytest.importorskip({"litert": "ai_edge_litert", "onnx": "tf2onnx"}[to])
    module = importlib.import_module(f"mlcls_tf.serving.{to}_format")
    run = module.load(module.convert(model, "{}", quantize))
    found, expected = run(tiny_models.IMAGES), model.exported(tiny_models.IMAGES)
    assert 0.6 < expected["scores"][0, 0] < 0.9
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=tolerance)
    np.testing.assert_allclose(found["maps"], expected["maps"], atol=2 * tolerance)


def test_in_8_bit_onnx_a_huge_token_does_not_erase_the_others():
    onnx = pytest.importorskip("onnx")
    module = importlib.import_module("mlcls_tf.serving.onnx_format")
    rng = np.random.default_rng(0)
    kernel, tokens = rng.normal(size=(2, 64, 64)).astype(np.float32)
    tokens[0, 0] = 1e4
    file = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]>'
        "g (float[64, 64] images) => (float[64, 64] y) { [trunk] y = MatMul(images, kernel) }"
    )
    file.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    module._scale_by_token(file.graph, {"kernel"})
    found = module.load(module._quantized(file).SerializeToString())(tokens)["y"]
    assert 0 < np.abs(found - tokens @ kernel)[1:].mean() < 0.2
