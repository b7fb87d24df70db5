"""Training on coloured squares of which some tags are missing."""

import csv
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf.jobs.config import EvaluateConfig, TrainConfig
from mlcls_tf.jobs.evaluation import evaluate
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.search.costs import Timing
from tfrecords_tools.base.errors import UserError

pytestmark = pytest.mark.usefixtures("no_monitor")
CLASSES = np.array(["red", "green", "blue"])
SHOWN = np.random.default_rng(0).random((420, 3)) < 0.35
SHOWN = SHOWN[SHOWN.any(axis=1)][:300]
LUCK = np.random.default_rng(1).random(SHOWN.shape) * SHOWN
FORGETFUL, ONE_TAG = LUCK > 0.4, LUCK.max(axis=1, keepdims=True) == LUCK
IS_LAST = np.arange(len(SHOWN)) >= 220


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Grey noise, with a square for each class that is shown."""
    folder, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    for row, shown in enumerate(SHOWN):
        pixels = np.repeat(rng.integers(90, 160, (32, 32, 1), np.uint8), 3, axis=2)
        for column in np.flatnonzero(shown):
            pixels[8 * column : 8 * column + 8, :16] = 255 * np.eye(3)[column]
        Image.fromarray(pixels).save(folder / f"{row}.png")
    return [str(folder / f"{row}.png") for row in range(len(SHOWN))]


@pytest.fixture
def config_for(photos, tiny_preset, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)

    def make(tags, last_split="train", as_columns=False, **flags):
        rows = [["image", "split", *(CLASSES if as_columns else ["labels"])]]
        for photo, own, is_last in zip(photos, tags, IS_LAST, strict=True):
            cells = own if as_columns else [";".join(CLASSES[own])]
            rows.append([photo, last_split if is_last else "train", *cells])
        with (tmp_path / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        config = TrainConfig(
            source=str(tmp_path / "labels.csv"),
            model_dir=str(tmp_path / "model"),
            trunk=str(tiny_preset),
            image_size=32,
            head_epochs=8,
            head_learning_rate=0.003,
            precision="float32",
        )
        return dataclasses.replace(config, **flags)

    return make


def share_found(config, photos):
    """The share of the photos with several classes that get just those, each with a high score."""
    rows = np.flatnonzero(SHOWN.sum(axis=1) > 1)
    found = mlcls_tf.load(config.model_dir).predict_many([photos[row] for row in rows])
    return np.mean(
        [
            set(each.labels) == set(own) and min(each.scores[name] for name in own) > 0.7
            for each, own in zip(found, (CLASSES[SHOWN[row]] for row in rows), strict=True)
        ]
    )


def test_one_tag_a_photo_is_found_mended_and_listed(config_for, photos, capsys):
    config = config_for(ONE_TAG, folds=2)
    metrics = train(config)
    said = capsys.readouterr().out
    assert "Each photo has one tag, but many show more" in said
    assert "score the labels as given" in said
    assert sum(row["positives"] for row in metrics["per_class"].values()) == len(SHOWN)
    assert share_found(config, photos) > 0.6

    lacking = {(photos[row], CLASSES[at]) for row, at in np.argwhere(SHOWN & ~ONE_TAG)}
    with (Path(config.model_dir) / "eval" / "val" / "doubts.csv").open(
        encoding="utf-8-sig"
    ) as file:
        doubts = [(row["image"], row["class"]) for row in csv.DictReader(file)]
    assert len(lacking.intersection(doubts[: len(lacking)])) > 0.9 * len(lacking)
    assert evaluate(EvaluateConfig(model_dir=config.model_dir))["caveat"] == metrics["caveat"]

    train(dataclasses.replace(config, missing_labels="absent"))
    assert "estimated to be missing" not in capsys.readouterr().out
    assert share_found(config, photos) < 0.2


def test_a_validation_split_of_the_same_source_lacks_tags_too(config_for, photos, capsys):
    config = config_for(FORGETFUL, last_split="val")
    train(config)
    assert "Training, calibration and thresholds allow" in capsys.readouterr().out
    assert share_found(config, photos) > 0.6


def test_a_complete_validation_split_stands_while_a_trunk_trains(config_for, photos, capsys):
    config = config_for(np.where(IS_LAST[:, None], SHOWN, FORGETFUL), last_split="val", epochs=1)
    assert train(config)["caveat"] == ""
    assert "That is in the training images" in capsys.readouterr().out
    assert share_found(config, photos) > 0.6


def test_a_complete_test_split_needs_no_caveat(config_for):
    config = config_for(np.where(IS_LAST[:, None], SHOWN, FORGETFUL), last_split="test", folds=2)
    metrics = train(config)
    assert metrics["caveat"] == "" and metrics["macro_f1"] > 0.9
    assert "as given" in evaluate(EvaluateConfig(model_dir=config.model_dir, split="val"))["caveat"]


@pytest.mark.parametrize(("tags", "as_columns"), [(SHOWN, False), (FORGETFUL, True)])
def test_complete_labels_and_stated_absence_train_once(config_for, capsys, tags, as_columns):
    config = config_for(tags.astype(int) if as_columns else tags, "val", as_columns)
    assert train(config)["caveat"] == ""
    assert "missing" not in capsys.readouterr().out.replace(config.model_dir, "")
    stages = Path(config.model_dir) / "checkpoints"
    assert [path.name for path in stages.iterdir() if path.is_dir()] == ["head"]


def test_untagged_cells_may_be_missing_tags_but_zeros_beside_them_stand(config_for):
    cells = np.where(FORGETFUL, "1", "untagged")
    cells[::5][~FORGETFUL[::5]] = "0"
    config = config_for(cells, "val", as_columns=True)
    train(config)
    chances = StoredModel.open(Path(config.model_dir)).history["chances"]
    assert np.isnan(chances[cells[IS_LAST] == "0"]).all()
    assert np.median(chances[(SHOWN & (cells == "untagged"))[IS_LAST]]) > 0.5


def test_unknown_labels_contradict_a_softmax():
    with pytest.raises(UserError, match="contradicts --class_loss=softmax"):
        TrainConfig(missing_labels="unknown", class_loss="softmax")


def test_a_tag_and_its_opposite_come_out_one_at_a_time(config_for, photos, tmp_path, capsys):
    config = config_for(SHOWN, head_epochs=1, folds=2)
    tags = (f"red={red}" + ";blue" * int(blue) for red, _, blue in SHOWN)
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "labels"), *zip(photos, tags, strict=True)])
    metrics = train(config)
    assert "one of each line:\n  red=False, red=True\n" in capsys.readouterr().out
    for count in ("tagged", "predicted"):
        assert sum(metrics["per_class"][f"red={red}"][count] for red in (True, False)) == len(SHOWN)
    assert len(mlcls_tf.load(config.model_dir, threshold=0).predict(photos[0]).labels) == 2


def test_missing_tags_that_show_too_late_for_a_limit_are_left(config_for, monkeypatch, capsys):
    monkeypatch.setattr("mlcls_tf.search.moves.MOVES", ())
    monkeypatch.setattr("mlcls_tf.jobs.bench.Bench.probe", lambda *_: Timing(features=1e-3))
    monkeypatch.setattr("mlcls_tf.search.costs.mending_seconds", lambda *_: 10**7)
    train(config := config_for(FORGETFUL, time_limit=10**6))
    assert "no time left to correct" in capsys.readouterr().out
    assert "--missing_labels=absent\n" in Path(config.model_dir, "resolved.flags").read_text()
