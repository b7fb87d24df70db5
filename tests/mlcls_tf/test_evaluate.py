"""Which images `evaluate` scores, and under which classes."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from mlcls_tf.jobs.config import EvaluateConfig
from mlcls_tf.jobs.evaluation import evaluate
from mlcls_tf.jobs.training import train
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import PRESENT
from tfrecords_tools.sources.demo import CLASSES


@pytest.fixture
def config(tiny_run, tmp_path):
    shutil.copytree(Path(tiny_run.model_dir) / "model", tmp_path / "model_dir/model")
    return EvaluateConfig(model_dir=str(tmp_path / "model_dir"))


def write_yolo(folder, examples, names):
    """A source without splits, whose classes are `names` in that order."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(names))
    for row, name in enumerate(examples.ids):
        (folder / f"images/{name}.jpg").write_bytes(examples.image(row))
        lines = [
            f"{names.index(CLASSES[int(label)])} {(x + X) / 2} {(y + Y) / 2} {X - x} {Y - y}\n"
            for label, x, y, X, Y, _ in examples.boxes[row]
            if CLASSES[int(label)] in names
        ]
        (folder / f"labels/{name}.txt").write_text("".join(lines))
    return {"format": "yolo", "source": str(folder)}


def test_the_default_is_the_test_split_as_training_scored_it(config, tiny_run, read_scores):
    metrics = evaluate(config)
    ids, scores = read_scores(config.model_dir)
    test = Records(tiny_run.records_dir).examples("test")
    assert ids == test.ids and not metrics["cross_fitted"]
    np.testing.assert_allclose(scores, read_scores(tiny_run.model_dir)[1], atol=1e-6)
    assert metrics["map"] == pytest.approx(average_precision_score(test.states == PRESENT, scores))


def test_images_that_the_model_has_met_are_flagged(config, tiny_records, tmp_path):
    moved = shutil.copytree(tiny_records, tmp_path / "moved")
    metrics = evaluate(dataclasses.replace(config, records_dir=str(moved), split="val"))
    assert metrics["images"] == 24 and metrics["cross_fitted"]
    metrics = evaluate(dataclasses.replace(config, split="train+val"))
    assert "trained on 48 of" in metrics["note"] and "24 of these images fitted" in metrics["note"]


def test_new_photos_may_have_some_classes_in_another_order(config, tiny_run, tmp_path, read_scores):
    test = Records(tiny_run.records_dir).examples("test")
    source = write_yolo(tmp_path / "new", test, ["triangle", "circle", "square"])
    metrics = evaluate(dataclasses.replace(config, **source))

    expected = json.loads((Path(tiny_run.model_dir) / "eval/test/metrics.json").read_text())
    assert metrics["classes_averaged"] == 3 and metrics["per_class"]["star"]["ap"] is None
    for name in ("triangle", "circle", "square"):
        for key in ("ap", "pointing_game", "positives"):
            assert metrics["per_class"][name][key] == pytest.approx(
                expected["per_class"][name][key]
            )
    scores = read_scores(config.model_dir, "new")[1]
    np.testing.assert_allclose(scores, read_scores(tiny_run.model_dir)[1], atol=1e-6)


def test_the_shared_classes_are_scored_and_the_rest_named(config, tiny_run, tmp_path, capsys):
    test = Records(tiny_run.records_dir).examples("test")
    source = write_yolo(tmp_path / "more", test, ["moon", *CLASSES[:-1]])
    names = tmp_path / "more/classes.txt"
    typed = names.read_text().replace("circle", "Circle").replace("star", "\uff53t\u200bar")
    names.write_text(typed, encoding="utf-8")
    (tmp_path / f"more/labels/{test.ids[0]}.txt").open("a").write("0 0.5 0.5 0.2 0.2\n")
    metrics = evaluate(dataclasses.replace(config, **source))
    expected = json.loads((Path(tiny_run.model_dir) / "eval/test/metrics.json").read_text())
    for name in CLASSES[:-1]:
        assert metrics["per_class"][name]["ap"] == pytest.approx(expected["per_class"][name]["ap"])
    assert "moon" in metrics["note"] and "triangle" in capsys.readouterr().out

    names.write_text("\n".join("abcdef"))
    with pytest.raises(UserError, match="none of the model's classes"):
        evaluate(dataclasses.replace(config, **source))


def test_an_evaluation_is_named_after_its_source_and_replaces_only_itself(
    config, tiny_records, tmp_path
):
    test, folder = Records(tiny_records).examples("test"), Path(config.model_dir) / "eval"
    evaluate(config)
    own = (folder / "test/metrics.json").read_bytes()
    places = [tmp_path / each for each in ("test", "a/new", "b/new", "a/new")]
    for count, place in enumerate(places, start=10):
        source = write_yolo(place, test.subset(range(count)), CLASSES)
        assert evaluate(dataclasses.replace(config, **source))["subject"] == str(place.resolve())
    assert (folder / "test/metrics.json").read_bytes() == own
    images = {
        each.parent.name[:5]: json.loads(each.read_text())["images"]
        for each in folder.glob("*/metrics.json")
    }
    assert (images["test"], images["test-"], images["new"], len(images)) == (24, 10, 13, 4)


@pytest.mark.parametrize(
    ("split", "message"), [("tset", "Its splits: "), ("../up", "not the name of a split")]
)
def test_a_wrong_split_is_named(config, split, message):
    with pytest.raises(UserError, match=message):
        evaluate(dataclasses.replace(config, split=split))


def test_a_held_out_tenth_is_val_and_added_photos_cost_only_their_features(
    warm_config, tiny_records, tmp_path, read_scores, no_monitor
):
    photos = Records(tiny_records).examples("val+test")
    source = write_yolo(tmp_path / "own", photos.subset(range(40)), CLASSES)
    config = dataclasses.replace(warm_config, records_dir=None, **source)
    folder = Path(config.model_dir)
    trained = train(config)
    lines = (folder / "splits.csv").read_text().splitlines()
    held_out = [line.removesuffix(",val") for line in lines if line.endswith(",val")]
    metrics = evaluate(EvaluateConfig(model_dir=config.model_dir))
    assert metrics == trained and metrics["cross_fitted"] and "A tenth" in metrics["note"]
    assert read_scores(folder, "val")[0] == held_out and len(held_out) == 4

    write_yolo(tmp_path / "own", photos.subset(range(40, 47)), CLASSES)
    with pytest.raises(UserError, match="40 images then, 47 now"):
        train(config)
    train(dataclasses.replace(config, overwrite=True))
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["features_computed"] == 7
    assert summary["train_images"] + summary["validation_images"] == 47
