"""Training with the class names, on coloured squares and a SigLIP that knows three colours."""

import csv
import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf.encoders import table
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.training import name_tuning, teaching
from tests.mlcls_tf import tiny_siglip
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError

pytestmark = pytest.mark.usefixtures("no_monitor")
SHOWN = [(), ("red",), ("green",), ("blue",), ("red", "blue")]


def picture(colours, seed):
    """Grey noise, with the first colour at the top left and the second at the bottom right."""
    rng = np.random.default_rng(seed)
    pixels = np.repeat(rng.integers(90, 160, (56, 56, 1)), 3, axis=2)
    for colour, start in zip(colours, (0, 28), strict=False):
        pixels[start : start + 28, start : start + 28] += (
            np.array(tiny_siglip.COLOURS[colour]) - 125
        )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_photos(folder, shown, tags=None, seed=0):
    """A folder of photos or, with each one's `tags`, a table of them."""
    folder.mkdir()
    for at, colours in enumerate(shown):
        picture(colours, seed + at).save(folder / f"{at}.png")
    if tags is None:
        return str(folder)
    rows = [(f"{at}.png", ";".join(each)) for at, each in enumerate(tags)]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "labels"), *rows])
    return str(folder / "labels.csv")


def predictions(config):
    tagger = mlcls_tf.load(config.model_dir)
    return list(tagger.predict_many([picture(each, 999) for each in SHOWN]))


def encoder_kinds(config):
    return [each.kind for each in StoredModel.open(Path(config.model_dir)).encoders]


@pytest.fixture
def config(hub_models, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)
    return TrainConfig(
        model_dir=str(tmp_path / "model"),
        image_size=32,
        head_epochs=15,
        head_learning_rate=0.01,
        folds=2,
        precision="float32",
    )


@pytest.fixture
def labelled(config, tmp_path):
    """Every photo has one colour, so none shows what a photo without a class looks like."""
    shown = SHOWN[1:4] * 8
    return dataclasses.replace(config, source=write_photos(tmp_path / "photos", shown, shown))


@pytest.mark.parametrize("classes", ["red", "Red,green,blue"])
def test_names_alone_make_a_whole_model(config, tmp_path, capsys, classes):
    source = write_photos(tmp_path / "photos", SHOWN)
    config = dataclasses.replace(config, source=source, classes=classes)
    metrics = train(config)

    assert not metrics["labelled"] and "mAP" not in capsys.readouterr().out
    assert metrics["subject"].startswith("the unlabelled images of")
    assert encoder_kinds(config) == ["siglip"]
    found = predictions(config)
    expected = [set(each) & set(classes.lower().split(",")) for each in SHOWN]
    assert [{name.lower() for name in each.labels} for each in found] == expected
    red = found[-1].maps[classes[:3]]
    assert red[:3, :3].min() > 0.5 > red[4:].max()


def test_a_description_stands_in_for_a_name(config, tmp_path):
    (tmp_path / "classes.txt").write_text("class_07: something green\nred\n")
    source = write_photos(tmp_path / "photos", SHOWN)
    config = dataclasses.replace(config, source=source, classes=str(tmp_path / "classes.txt"))
    train(config)
    labels = [list(each.labels) for each in predictions(config)]
    assert labels == [[], ["red"], ["class_07"], [], ["red"]]


def test_few_labels_use_the_names_and_leave_empty_photos_untagged(labelled, capsys):
    train(labelled)
    assert "The labels are few" in capsys.readouterr().out
    assert encoder_kinds(labelled) == ["dinov2", "siglip"]
    assert [set(each.labels) for each in predictions(labelled)[:4]] == list(map(set, SHOWN[:4]))
    assert "--trunk" not in (Path(labelled.model_dir) / "resolved.flags").read_text()


def test_the_progress_line_does_not_run_backwards_after_the_names(labelled, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_MININTERVAL", "0")
    train(labelled)
    steps = re.findall(r"(\d+)%\|.*? left: ([a-z ]*[a-z])", capsys.readouterr().err)
    shares = [int(share) for share, label in steps if label != "reading the class names"]
    assert np.diff(shares).min() >= -2
    assert [label for _, label in steps[-2:]] == ["writing the model", "writing the report"]


def test_a_model_with_names_resumes_unchanged_and_starts_another(labelled, tmp_path):
    first = train(labelled)
    assert train(labelled) == first and not (tmp_path / "model" / "previous").exists()
    child = dataclasses.replace(
        labelled, init_from=labelled.model_dir, model_dir=str(tmp_path / "child")
    )
    assert train(child)["map"] > 0.99 and encoder_kinds(child) == ["dinov2", "siglip"]


def test_the_names_teach_a_trunk_from_scratch(config, tmp_path):
    source = write_photos(tmp_path / "photos", SHOWN * 8)
    flags = {"trunk": "light_cnn", "epochs": 20, "batch_size": 8, "head_epochs": 0, "folds": None}
    config = dataclasses.replace(config, source=source, classes="red,blue", names=True, **flags)
    train(config)
    labels = [set(each.labels) for each in predictions(config)]
    assert labels == [set(each) - {"green"} for each in SHOWN]


def test_misleading_names_are_left_out(config, tmp_path, capsys):
    shown = SHOWN[1:4] * 8
    source = write_photos(tmp_path / "photos", shown, shown[1:] + shown[:1])
    config = dataclasses.replace(config, source=source)
    metrics = train(config)
    assert "names add nothing" in capsys.readouterr().out
    assert encoder_kinds(config) == ["dinov2"] and metrics["map"] > 0.99


def test_with_a_trunk_the_names_only_teach(config, tiny_preset, tmp_path):
    source = write_photos(tmp_path / "photos", SHOWN * 8)
    config = dataclasses.replace(
        config, source=source, classes="red,green,blue", trunk=str(tiny_preset)
    )
    with pytest.raises(UserError, match="Pass --names"):
        train(config)
    train(dataclasses.replace(config, names=True))
    assert encoder_kinds(config) == ["dinov2"]
    assert [set(each.labels) for each in predictions(config)] == list(map(set, SHOWN))


def test_unlabelled_photos_train_unless_they_are_validated(labelled, tmp_path, capsys):
    more = Path(write_photos(tmp_path / "more", SHOWN * 2, seed=100))
    picture(SHOWN[1], 0).save(more / "labelled too.png")
    train(dataclasses.replace(labelled, unlabelled=str(more)))
    stored = StoredModel.open(Path(labelled.model_dir))
    taught = len(stored.seen.digests) - 24
    assert len(stored.history["rows"]) == 24 and 0 < taught <= 10
    assert f"learnt from {taught} unlabelled photos" in capsys.readouterr().out


def test_resolved_flags_ask_for_the_heads_that_were_trained(labelled, tmp_path, monkeypatch):
    def learn(features, plan, recipe, *_, **__):
        recipes.append(recipe)
        flags = Path(labelled.model_dir, "resolved.flags").read_text().splitlines()
        raise StopIteration(cli.parse(TrainConfig, flags)[0])

    monkeypatch.setattr("mlcls_tf.jobs.training.learn", learn)
    more, recipes = write_photos(tmp_path / "more", SHOWN * 2, seed=100), []
    config = dataclasses.replace(labelled, unlabelled=more, head_epochs=None)
    for _ in range(2):
        with pytest.raises(StopIteration) as stopped:
            train(config)
        config = stopped.value.value
    assert recipes[0] == recipes[1]


def test_many_unlabelled_photos_teach_a_head(config, tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "LEAST_UNLABELLED", 20)
    source = write_photos(tmp_path / "photos", SHOWN * 4)
    config = dataclasses.replace(config, source=source, classes="red,green,blue")
    train(config)
    assert encoder_kinds(config) == ["dinov2", "siglip"]
    assert [set(each.labels) for each in predictions(config)] == list(map(set, SHOWN))


def test_the_head_tunes_the_trusted_names_and_each_fold_has_its_own(
    labelled, tmp_path, monkeypatch
):
    def tune_names(names, features, plan, fitted, taught, progress):
        before.append(names.scores.texts.numpy())
        return name_tuning.tune_names(names, features, plan, fitted, np.arange(3) < 2, progress)

    before = []
    monkeypatch.setattr(teaching, "LEAST_UNLABELLED", 20)
    monkeypatch.setattr(teaching, "tune_names", tune_names)
    train(
        dataclasses.replace(
            labelled, unlabelled=write_photos(tmp_path / "more", SHOWN * 6, seed=100)
        )
    )

    stored = StoredModel.open(Path(labelled.model_dir))
    texts = [each["names/texts"] for each in stored.fold_heads()]
    texts.append(stored.load().head.names.texts.numpy())
    for each in texts:
        assert list(np.flatnonzero((each != before[0]).any(axis=0))) == [0, 1]
    assert len({each.tobytes() for each in texts}) == 3
    assert [set(each.labels) for each in predictions(labelled)[:4]] == list(map(set, SHOWN[:4]))


def test_a_run_goes_on_without_the_download_and_keeps_that(labelled, hub_models, capsys):
    reader = hub_models.pop(table.NAMES_MODEL)
    with pytest.raises(UserError, match=r"no connection.*--nonames"):
        train(dataclasses.replace(labelled, names=True))
    capsys.readouterr()
    train(labelled)
    said = capsys.readouterr().out
    assert 0 < said.index("1.5 GB") < said.index("Going on without the class names")

    hub_models[table.NAMES_MODEL] = reader
    train(labelled)
    assert not json.loads((Path(labelled.model_dir) / "summary.json").read_text())["names"]
    train(dataclasses.replace(labelled, names=True))
    assert encoder_kinds(labelled) == ["dinov2", "siglip"]


def test_many_complete_labels_do_not_ask_for_the_names(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mlcls_tf.jobs.names_choice._FEW_IMAGES", 10)
    monkeypatch.setattr("mlcls_tf.jobs.names_choice._FEW_POSITIVES", 2)
    source = write_photos(tmp_path / "photos", SHOWN * 6, SHOWN * 6)
    train(dataclasses.replace(config, source=source))
    assert "class names" not in capsys.readouterr().out
    assert encoder_kinds(config) == ["dinov2"]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_download_is_named(labelled, hub_models, tmp_path, name):
    folder = hub_models[table.NAMES_MODEL] = tiny_siglip.write_colour_reader(tmp_path / "siglip")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(UserError, match="is damaged"):
        train(labelled)


def test_unlabelled_photos_need_the_names():
    with pytest.raises(UserError, match="Leave out --nonames"):
        TrainConfig(unlabelled="photos", names=False).for_images(1)
