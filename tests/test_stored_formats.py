"""What earlier releases stored must open in every later one. Never regenerate these folders.

`format_v1/` holds records of generated pictures; a model trained on them, with a random one-block
DINOv2 and an annotator; that model's test scores; and the order of the larger trunks' weights.
`format_v2/` holds two models of the same records, each with its test scores: the light CNN with a
second size, and the whole run of a head, with two folds, on the KerasHub preset `toy`.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mlcls_tf
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.jobs.config import EvaluateConfig
from mlcls_tf.jobs.evaluation import evaluate
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import FORMAT_VERSION, StoredModel
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.serving.earlier_exports import point_of
from tfrecords_tools.reading import Records

STORED, V2 = (Path(__file__).parent / name for name in ("format_v1", "format_v2"))
each_model = pytest.mark.parametrize(
    "stored", [STORED, V2 / "second_size", V2 / "keras_hub"], ids=lambda path: path.name
)


def test_the_records_open_whole():
    records = Records(STORED / "records")
    assert records.classes == ("circle", "cross", "diamond", "square", "star", "triangle")
    assert records.splits == {"train": 12, "val": 6, "test": 4}
    examples = records.examples("train+val+test")
    for states, boxes in zip(examples.states, examples.boxes, strict=True):
        assert set(np.flatnonzero(states)) == set(boxes[:, 0])


@each_model
def test_the_model_gives_the_scores_that_it_gave(stored, monkeypatch):
    monkeypatch.setattr("mlcls_tf.runtime.precision._processor_has", lambda _: False)  # So float32.
    with (stored / "scores.csv").open(newline="") as file:
        expected = np.array([row[1:] for row in csv.reader(file)][1:], float)
    examples = Records(STORED / "records").examples("test")
    found = mlcls_tf.load(stored).predict_many(map(examples.image, range(4)))
    np.testing.assert_allclose([list(each.scores.values()) for each in found], expected, atol=1e-3)
    # A weak model's calibration flattens its scores, so every weight is looked for as well.
    loaded = StoredModel.open(stored).load().named_weights().values()
    by_position = arrays.load(stored / "model/weights.npz").values()
    assert [each.numpy().tobytes() for each in loaded] == [each.tobytes() for each in by_position]


@each_model
def test_it_decodes_large_jpegs_as_it_learnt_them(stored):
    assert all(each.least_side == each.input_size for each in StoredModel.open(stored).encoders)


@each_model
def test_its_validation_data_is_still_known(stored, tmp_path):
    shutil.copytree(stored / "model", tmp_path / "model")
    metrics = evaluate(
        EvaluateConfig(model_dir=str(tmp_path), records_dir=str(STORED / "records"), split="val")
    )
    assert (
        metrics["images"] == (18 if stored.name == "keras_hub" else 6) and metrics["cross_fitted"]
    )


@pytest.mark.parametrize("asked", [{"threshold": 0.8}, {"top_k": 2}, {"min_precision": 0.5}, {}])
def test_an_earlier_exports_operating_point_is_worked_out(asked):
    stored = StoredModel.open(V2 / "keras_hub")
    decision = stored.decision(OperatingPoint(**asked))
    thresholds = None if decision.top_k else decision.thresholds.tolist()
    found = point_of({"thresholds": thresholds, "top_k": decision.top_k}, stored)
    assert found.given().keys() == asked.keys()
    np.testing.assert_allclose(stored.decision(found).thresholds, decision.thresholds)
    assert found.top_k == decision.top_k


def test_a_stored_run_resumes_from_its_flagfile_and_trains_no_further(tmp_path, monkeypatch):
    shutil.copytree(V2, tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "records", tmp_path / "records")
    monkeypatch.chdir(tmp_path)
    mlcls_tf.fit(flagfile="keras_hub/resolved.flags")
    before, after = (StoredModel.open(each / "keras_hub") for each in (V2, tmp_path))
    assert (before.format_version, after.format_version) == (2, FORMAT_VERSION)
    expected, found = (each.load().named_weights() for each in (before, after))
    for name, weight in expected.items():
        np.testing.assert_allclose(found[name], weight, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("trunk", ["light_cnn", "dilated_vgg16"])
def test_the_migration_finds_the_weights_in_their_stored_order(trunk):
    encoder = Encoder(EncoderSpec(trunk, 32), Runtime())
    named = encoder.named_weights() | Head(HeadSpec(2), [encoder]).named_weights()
    found = [[name.removeprefix("head/"), *each.shape] for name, each in named.items()]
    assert found == json.loads((STORED / "layouts.json").read_text())[trunk]
