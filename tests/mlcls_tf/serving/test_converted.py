import dataclasses
import functools
import json
import sys

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf import export
from mlcls_tf.encoders import dilated_vgg16
from mlcls_tf.jobs.config import ExportConfig, OperatingPoint
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.exclusive import Group
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.serving import comparison, converted
from mlcls_tf.serving.comparison import Reference
from tests.mlcls_tf.tiny_models import SPECS, build
from tfrecords_tools.base.errors import UserError

FORMATS = ["litert", "onnx"]
IMAGES = comparison.dead_leaves(8, 32)
GROUPS = (Group((0, 1), False), Group((3, 4), True))
CASES = {
    "dinov2": (("dinov2", True, True, False, GROUPS), OperatingPoint(top_k=2)),
    "dilated_vgg16": (("dilated_vgg16", False, False, True), OperatingPoint(threshold=0.4)),
    "dinov2_tiled": (("dinov2_gated",), OperatingPoint()),
    "keras_hub": (("keras_hub",), OperatingPoint()),
    "keras_hub_vit": (("keras_hub_vit", False, False, False, GROUPS), OperatingPoint()),
}


def predicted(model_dir, point):
    """What `predict` says: numpy's decisions, on a network with loops and Keras's own layers."""
    with pytest.MonkeyPatch.context() as patch:  # In float32, as exports are, on any processor.
        patch.setattr("mlcls_tf.runtime.precision._processor_has", lambda _: False)
        tagger = mlcls_tf.load(model_dir, **dataclasses.asdict(point))
    found = list(tagger.predict_many(IMAGES))
    return {
        "scores": np.float32([list(each.scores.values()) for each in found]),
        "labels": np.array([np.isin(tagger.classes, each.labels) for each in found]),
        "maps": np.stack([np.dstack(list(each.maps.values())) for each in found]),
    }


@pytest.fixture(scope="module")
def case(tiny_model):
    @functools.cache
    def make(name):
        arguments, point = CASES[name]
        model = StoredModel.open(tiny_model(*arguments))
        decision = model.decision(point)
        reference = Reference(np.float32(IMAGES), predicted(model.model_dir, point), decision)
        return model.load(Runtime(unroll=True), point), reference

    with pytest.MonkeyPatch.context() as patch:  # The same layers, narrow enough to be quick.
        patch.setattr(dilated_vgg16, "_BLOCKS", ((8, 1),) * 5)
        yield make


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("name", CASES)
def test_each_trunk_answers_as_predict_does(case, name, to):
    model, reference = case(name)
    kind = converted._import_format(to)
    run = kind.load(kind.convert(model, "{}", False))
    for count in (8, 1, 3):
        found = run(reference.images[:count])
        for key, wanted in reference.answers.items():
            np.testing.assert_allclose(found[key], wanted[:count], atol=1e-4)
    assert 0 < reference.answers["labels"].mean() < 1


def test_onnx_resizes_a_map_of_7_cells_to_18():
    """The default model does so with the names, and 7 times 18 / 7 is under 18 in float32."""
    model = build(dataclasses.replace(SPECS["light_cnn"], image_size=56).at_sizes(144, False))
    kind, images = converted._import_format("onnx"), np.float32(comparison.dead_leaves(1, 144))
    found = kind.load(kind.convert(model, "{}", False))(images)
    np.testing.assert_allclose(found["maps"], model(images)["maps"], atol=1e-4)


@pytest.mark.parametrize(("name", "to"), [("dinov2", "onnx"), ("keras_hub", "litert")])
def test_quantized_files_are_near_and_not_the_same(case, name, to):
    model, reference = case(name)
    kind = converted._import_format(to)
    run = kind.load(kind.convert(model, "{}", True))
    assert 1e-5 < np.abs(run(reference.images)["maps"] - reference.answers["maps"]).mean() < 0.02
    assert "labels differ" in reference.check(run, quantized=True)


def test_onnx_does_not_quantize_convolutions(case):
    with pytest.raises(UserError, match="litert only"):
        converted._import_format("onnx").convert(case("dilated_vgg16")[0], "{}", True)


@pytest.mark.parametrize(("to", "name"), [("litert", "model.tflite"), ("onnx", "model.onnx")])
def test_the_binary_writes_one_file_with_its_metadata(tiny_model, tmp_path, capfd, to, name):
    output = tmp_path / name
    output.write_text("mlcls_tf class_names, in a user's notes")
    config = ExportConfig(model_dir=str(tiny_model()), to=to, output=str(output), min_precision=1)
    with pytest.raises(UserError, match="--overwrite"):
        export.main(config)
    with pytest.raises(UserError, match="must be a file"):
        export.main(dataclasses.replace(config, output=str(tmp_path), overwrite=True))
    assert "notes" in output.read_text()

    export.main(dataclasses.replace(config, overwrite=True))
    printed = capfd.readouterr()
    assert "0 of 40 labels differ" in printed.out
    assert "float32 [N, 32, 32, 3]" in printed.out
    assert not printed.err
    assert list(tmp_path.iterdir()) == [output]
    kind = converted._import_format(to)
    metadata = json.loads(kind.read_metadata(output))
    assert metadata["class_names"] == ["<b>", "=1+1", "a/b", "image", "café"]
    # Only the validation logit of 2 is all right; the next is 0.
    sides = np.outer([2, 0], np.linspace(0.8, 1.2, 5)) + np.linspace(1, 2, 5)
    assert metadata["thresholds"] == pytest.approx(np.mean(1 / (1 + np.exp(-sides)), axis=0))

    # The resizing that the docs give for Pillow.
    photo = Image.fromarray(comparison.dead_leaves(1, 120)[0, :90])
    pixels = np.float32(photo.resize((32, 32), Image.Resampling.BILINEAR))
    wanted = list(mlcls_tf.load(tiny_model()).predict(photo).scores.values())
    found = kind.load(output.read_bytes())(pixels[None])["scores"][0]
    np.testing.assert_allclose(found, wanted, atol=0.005)

    output.write_bytes(output.read_bytes()[:30])
    assert kind.read_metadata(output) is None


def test_a_wrong_conversion_writes_nothing(tiny_model, case, tmp_path, monkeypatch):
    other_models = case("keras_hub")[1]
    monkeypatch.setattr(Reference, "of", lambda *_: other_models)
    with pytest.raises(UserError, match="nothing was written"):
        export.main(ExportConfig(model_dir=str(tiny_model()), to="onnx", output=f"{tmp_path}/m"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "quantized", "message"),
    [
        ({"scores": [2e-3, 0.9]}, False, "its scores are 0.69"),
        ({"scores": [np.nan, 0.9]}, True, "its scores are nan"),
        ({"scores": [0.1, 0.9]}, True, "its scores are 2.4"),
        ({"maps": [0.5, 0.52]}, False, "its maps are 0.08"),
        ({"labels": [True, True]}, True, "do not follow"),
        ({"labels": [0.0, 1.0]}, False, "its labels are float64"),
    ],
)
@pytest.mark.parametrize("top_k", [None, 1])
def test_the_comparison_catches(change, quantized, message, top_k):
    def answers(row, count):
        return {name: np.tile(values, (count, 1)) for name, values in row.items()}

    right = {"scores": [1e-3, 0.9], "labels": [False, True], "maps": [0.5, 0.5]}
    reference = Reference(IMAGES, answers(right, 8), Decision.plain(2).at(top_k=top_k))
    assert "0 of 16" in reference.check(lambda images: answers(right, len(images)), quantized)
    with pytest.raises(UserError, match=message):
        reference.check(lambda images: answers(right | change, len(images)), quantized)


@pytest.mark.parametrize(("to", "package"), [("litert", "ai_edge_litert"), ("onnx", "tf2onnx")])
def test_a_missing_extra_is_named(tiny_model, monkeypatch, to, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"mlcls_tf.serving.{to}_format", raising=False)
    with pytest.raises(UserError, match=rf"needs {package}.*\[{to}\]"):
        export.main(ExportConfig(model_dir=str(tiny_model()), to=to))


def test_a_saved_model_cannot_be_quantized():
    with pytest.raises(UserError, match="--quantize needs"):
        ExportConfig(quantize=True)
