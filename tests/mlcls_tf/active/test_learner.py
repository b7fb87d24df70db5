"""The engine as a whole, on coloured squares and a SigLIP that knows three colours."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mlcls_tf.active.audit import audit_order
from mlcls_tf.active.learner import Learner
from mlcls_tf.encoders import table
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.training import train
from tests.mlcls_tf.test_names import SHOWN, write_photos
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

CLASSES = dict.fromkeys(["red", "green", "blue"], "")
COLOURS = SHOWN * 8
TRUTH = np.int8([[PRESENT if name in each else ABSENT for name in CLASSES] for each in COLOURS])
BROKEN, COPY = len(COLOURS), len(COLOURS) + 1  # The rows of two more files.


@pytest.fixture
def photos(tiny_defaults, tmp_path):
    folder = Path(write_photos(tmp_path / "photos", COLOURS, COLOURS)).parent
    (folder / f"{BROKEN}.png").write_bytes(b"no picture")
    shutil.copy(folder / "1.png", folder / f"{COPY}.png")
    return [folder / f"{row}.png" for row in range(COPY + 1)]


def encoded(photos, cache, classes=CLASSES, say=print):
    learner = Learner(photos, classes, cache, say)
    learner.start()
    learner.wait()
    return learner


def answers(rows, columns=slice(None)):
    states = np.full((COPY + 1, 3), UNKNOWN, np.int8)
    states[rows] = np.vstack([TRUTH, TRUTH[:2]])[rows]
    return states[:, columns]


def test_from_the_names_to_a_model(photos, tmp_path, monkeypatch):
    learner = encoded(photos, tmp_path / "cache")
    assert list(learner.problems) == [BROKEN] and learner.encoded.sum() == len(photos) - 1

    first = learner.learn(answers([]))
    assert np.array_equal(first.scores[:BROKEN] >= first.thresholds, TRUTH == PRESENT)
    assert np.isnan(first.scores[BROKEN]).all()
    assert first.estimate.map is None and "Too few" in first.estimate.note
    red, _, blue = np.moveaxis(first.maps(4), -1, 0)
    assert red[:12, :12].min() > 0.5 > red[18:].max() and blue[16:, 16:].min() > blue[:10].max()
    assert {row % 5 for row in first.next_for(2, 16)} == {3, 4}

    # One random photo in four, and nothing twice, not even under another name.
    order = [row for row in audit_order(photos) if row != BROKEN]
    assert first.next(8)[3::4] == order[:2]
    done = []
    while rows := learner.learn(answers(done)).next(15):
        done += rows
    assert sorted(1 if row == COPY else row for row in done) == list(range(BROKEN))
    estimate = learner.learn(answers(done)).estimate
    assert estimate.photos == BROKEN and estimate.map[0] == 1 and estimate.map[1] < 0.95

    # A new class is unknown everywhere, and its name proposes it.
    learner.set_classes({"red": "", "leafy": "something green"})
    states = answers(done, [0, 1])
    states[:, 1] = UNKNOWN
    found = learner.learn(states)
    assert np.array_equal(found.scores[:BROKEN] >= found.thresholds, TRUTH[:, :2] == PRESENT)
    assert found.estimate.per_class[0][0] == 1 and found.estimate.per_class[1] is None

    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)
    folders = {"model_dir": str(tmp_path / "model"), "cache_dir": str(tmp_path / "cache")}
    source = str(photos[0].parent / "labels.csv")
    train(TrainConfig(source=source, head_epochs=1, folds=2, **folders))
    summary = json.loads((tmp_path / "model" / "summary.json").read_text())
    assert summary["names"] and summary["features_computed"] == 0


def test_without_the_names_it_learns_from_the_labels(photos, tmp_path, tiny_defaults):
    del tiny_defaults[table.NAMES_MODEL]
    said = []
    learner = encoded(photos, tmp_path / "cache", say=said.append)
    assert not learner.uses_names and "without the class names" in said[-1]

    first = learner.learn(answers([]))
    assert not (first.scores >= first.thresholds).any()
    assert {[*COLOURS, None, COLOURS[1]][row] for row in first.next(6)} == set(SHOWN)
    found = learner.learn(answers(np.arange(20)))
    assert np.array_equal(found.scores[20:BROKEN] >= found.thresholds, TRUTH[20:] == PRESENT)

    # Nothing but confirmed candidates for one class must not put it on every photo.
    confirmed = answers([2, 7, 12, 17, 22])
    confirmed[:, [0, 2]] = UNKNOWN
    found = learner.learn(confirmed)
    assert np.array_equal(found.scores[:BROKEN] >= found.thresholds, TRUTH * [0, 1, 0] == PRESENT)

    wrong = answers(np.arange(20))
    wrong[0, 0] = PRESENT
    found = learner.learn(wrong)
    assert found.held_out[0, 0] < min(found.scores[0, 0], found.thresholds[0])


def test_failures_reach_the_caller(photos, tmp_path, tiny_defaults):
    del tiny_defaults[table.NAMES_MODEL]
    with pytest.raises(UserError, match="No image could be read"):
        encoded(photos[BROKEN:COPY], tmp_path / "cache").learn(answers([])[:1])
    tiny_defaults.clear()
    with pytest.raises(UserError, match="Cannot download facebook"):
        encoded(photos, tmp_path / "cache")


def test_preferred_photos_come_first_and_closing_stops_the_rest(photos, tmp_path, tiny_defaults):
    del tiny_defaults[table.NAMES_MODEL]
    learner = Learner(photos, CLASSES, tmp_path / "cache")
    chunks = []

    def encode(_, rows):
        chunks.append(rows.tolist())
        learner.pause()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mlcls_tf.active.pool.Pool.encode", encode)
        learner.prefer([9, 8])
        learner.start(first=[5])
        while not chunks:
            assert not learner.wait(timeout=0.05)
        learner.close()
    assert len(chunks) == 1 and chunks[0][:3] == [5, 9, 8]
