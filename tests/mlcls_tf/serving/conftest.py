"""Tiny model folders with random weights, written without training."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mlcls_tf import predict
from mlcls_tf.jobs.predict_config import PredictConfig
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel, Validation
from mlcls_tf.serving import tagger as tagger_module
from mlcls_tf.serving.tagger import Tagger
from tests.mlcls_tf import tiny_models
from tests.mlcls_tf.serving.photos import NAMES, PIXELS
from tfrecords_tools.base import cli
from tfrecords_tools.records.states import ABSENT, PRESENT


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Returns the folder of a model with a given trunk. Tests share it, and must not change it."""

    @functools.cache
    def make(trunk="light_cnn", annotator=False, exclusive=False, second_size=False, groups=()):
        specs = (tiny_models.SPECS[trunk],)
        if second_size:
            specs = dataclasses.replace(specs[0], image_size=24).at_sizes(32, mirrored=True)
        head = {"exclusive": exclusive, "annotator_width": 8 * annotator, "max_labels": 2}
        model = tiny_models.build(specs, **head)
        if annotator:  # Keeps it from stopping at once.
            model.head.annotator.next.bias.assign([0, 0, 0, 0, 0, -0.5])
        output = "cnn_rnn" if annotator else "cnn"
        decision = Decision(
            np.linspace(0.8, 1.2, 5), np.linspace(1, 2, 5), np.array([0.01, 0.3, 0.5, 0.6, 0.999])
        )
        decision = dataclasses.replace(decision, groups=groups)
        # From the surest image down, each class's precision is 1, 1/2, 2/3, 1/2.
        history = {
            output: np.repeat([[2.0], [0.0], [-2.0], [-4.0]], 5, axis=1),
            "states": np.repeat([[PRESENT], [ABSENT], [PRESENT], [ABSENT]], 5, axis=1),
        }
        folder = tmp_path_factory.mktemp(trunk)
        validation = Validation("val", "", "val", "")
        parts = (model.classes, specs, model.head.spec, {output: decision}, output)
        StoredModel(folder, *parts, False, validation, "", "").write(model, history)
        return folder

    return make


@pytest.fixture(scope="session")
def tagger_at(tiny_model):
    return functools.cache(lambda *point: Tagger(tiny_model(), OperatingPoint(*point)))


@pytest.fixture
def run(tiny_model, tagger_at, tmp_path, monkeypatch):
    """Runs `predict` in a folder of photos. The model is built once for each operating point."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        tagger_module, "Tagger", lambda _, at: tagger_at(at.threshold, at.top_k, at.min_precision)
    )
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name)
    model = f"--model_dir={tiny_model()}"
    return lambda *argv: predict.main(*cli.parse(PredictConfig, [model, *argv]))
