"""What release 0.1.0 stored must open in every later one. Never regenerate `format_v1/`.

It holds records of generated pictures; a model trained on them, with a random one-block DINOv2 and
an annotator; that model's test scores; and the order of the weights of the larger trunks.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network

import mlcls_tf
from mlcls_tf.jobs.config import EvaluateConfig
from mlcls_tf.jobs.evaluation import evaluate
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.reading import Records

STORED = Path(__file__).parent / "format_v1"


def test_the_records_open_whole():
    records = Records(STORED / "records")
    assert records.classes == ("circle", "cross", "diamond", "square", "star", "triangle")
    assert records.splits == {"train": 12, "val": 6, "test": 4}
    examples = records.examples("train+val+test")
    for states, boxes in zip(examples.states, examples.boxes, strict=True):
        assert set(np.flatnonzero(states)) == set(boxes[:, 0])


def test_the_model_gives_the_scores_that_it_gave(monkeypatch):
    monkeypatch.setattr("mlcls_tf.runtime.precision._processor_has", lambda _: False)  # So float32.
    with (STORED / "scores.csv").open(newline="") as file:
        expected = np.array([row[1:] for row in csv.reader(file)][1:], float)
    examples = Records(STORED / "records").examples("test")
    found = mlcls_tf.load(STORED).predict_many(map(examples.image, range(4)))
    np.testing.assert_allclose([list(each.scores.values()) for each in found], expected, atol=1e-3)


def test_its_validation_data_is_still_known(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    config = EvaluateConfig(model_dir=str(folder), records_dir=str(folder / "records"), split="val")
    metrics = evaluate(config)
    assert metrics["images"] == 6 and metrics["cross_fitted"]


@pytest.mark.parametrize("trunk", ["light_cnn", "dilated_vgg16"])
def test_weights_keep_their_order(trunk):
    weights = Network(Architecture(trunk, 32, 2), Runtime()).named_weights().values()
    found = [["/".join(each.path.split("/")[-2:]), *each.shape] for each in weights]
    assert found == json.loads((STORED / "layouts.json").read_text())[trunk]
