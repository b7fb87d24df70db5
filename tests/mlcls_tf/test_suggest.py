"""The loop of suggesting, correcting and training, on coloured squares."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf import suggest
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.suggest_config import SuggestConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from tests.mlcls_tf.test_names import SHOWN, write_photos
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records

COLOURS = SHOWN * 5


def suggested(capsys, photos, status=0, **flags):
    """The rows of the table, and what was said beside it."""
    capsys.readouterr()
    assert suggest.main(SuggestConfig(**flags), [str(photos)]) == status
    printed = capsys.readouterr()
    table = Path(flags["output"]).read_text() if "output" in flags else printed.out
    return list(csv.DictReader(io.StringIO(table))), printed.err


def numbers(rows):
    return [int(Path(row["image"]).stem) for row in rows]


@pytest.mark.usefixtures("no_monitor")
def test_rounds_of_suggesting_and_training(tiny_defaults, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("mlcls_tf.serving.saved_model.write", lambda *_: None)
    photos, labels = Path(write_photos(tmp_path / "photos", COLOURS)), tmp_path / "labels"
    flags = {"classes": "red,green,blue", "model_dir": str(tmp_path / "model"), "count": 8}
    first, _ = suggested(capsys, photos, output=str(labels / "train_1.csv"), **flags)
    assert list(first[0]) == ["image", "labels", "red", "green", "blue"]
    for row, number in zip(first, numbers(first), strict=True):
        assert set(row["labels"].split(";")) - {""} == set(COLOURS[number])

    # A second round needs no training.
    output = str(labels / "train_2.csv")
    second, _ = suggested(capsys, photos, source=str(labels), output=output, **flags)
    done = {*numbers(first), *numbers(second)}
    assert len(done) == 16

    # The model trains on the other photos too, as the names tag them. They are still unlabelled.
    sources = {"source": str(labels), "unlabelled": str(photos)}
    train(TrainConfig(model_dir=flags["model_dir"], head_epochs=1, folds=2, **sources))
    assert "16 photos were suggested because they are hard" in capsys.readouterr().out
    stored = StoredModel.open(tmp_path / "model")
    assert Records(stored.records_dir).splits == {"train": 16} and len(stored.seen.digests) > 16
    assert Records(stored.records_dir).explicit_absence  # Hard photos look as if tags were missing.
    shutil.rmtree(stored.records_dir)
    (photos / "broken.png").write_bytes(b"no picture")
    third, said = suggested(capsys, photos, status=1, **flags | {"count": 20})
    assert sorted(numbers(third)) == sorted(set(range(25)) - done)
    assert "broken.png" in said and "labelled already" in said
    found = mlcls_tf.load(flags["model_dir"]).predict(third[0]["image"])
    assert {name: float(third[0][name]) for name in found.scores} == pytest.approx(
        found.scores, abs=0.02
    )

    with pytest.raises(UserError, match="lacks pink"):
        suggested(capsys, photos, **flags | {"classes": "red,pink"})


def test_any_model_leaves_out_its_labelled_photos_and_near_copies(tiny_run, tmp_path, capsys):
    records, photos = Records(tiny_run.records_dir), tmp_path / "photos"
    photos.mkdir()
    for split in ("train", "test"):
        (photos / f"{split}.png").write_bytes(records.examples(split).image(0))
    flags = {"model_dir": tiny_run.model_dir, "cache_dir": str(tmp_path / "cache")}
    with pytest.raises(UserError, match="Every photo is labelled"):
        suggested(capsys, photos, **flags)

    for seed in range(3):
        blobs = np.random.default_rng(seed).integers(0, 255, (12, 12, 3), np.uint8)
        picture = Image.fromarray(blobs).resize((160, 160), Image.Resampling.BICUBIC)
        picture.save(photos / f"{seed}.png")
        picture.resize((120, 120)).save(photos / f"{seed}.jpg")
    assert sorted(numbers(suggested(capsys, photos, **flags)[0])) == [0, 1, 2]

    # The labels of the labelling page count too, and any table that predict writes will do.
    model = Path(shutil.copytree(tiny_run.model_dir, tmp_path / "model"))
    (model / "labels.csv").write_text(f"image,labels\n{photos / '1.jpg'},{records.classes[0]}\n")
    output = tmp_path / "next.jsonl"
    flags |= {"model_dir": str(model), "output": str(output)}
    suggest.main(SuggestConfig(**flags), [str(photos)])
    assert sorted(numbers(map(json.loads, output.read_text().splitlines()))) == [0, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "Give --model_dir or"),
        ({"model_dir": "nowhere"}, "holds no trained model"),
        ({"classes": "red", "count": 0}, "--count=0"),
        ({"classes": "red", "output": "next.txt"}, "ends in .csv"),
        ({"classes": "red", "output": "edited.csv"}, "not known as an earlier output"),
    ],
)
def test_bad_flags_are_refused_before_any_work(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edited.csv").write_text("image,labels\n")
    with pytest.raises(UserError, match=message):
        suggest.main(SuggestConfig(**flags), [write_photos(tmp_path / "photos", SHOWN[:1])])
