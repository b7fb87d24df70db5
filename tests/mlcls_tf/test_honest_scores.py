"""Near copies, and the maps and doubts of the report, through the whole job."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlcls_tf
from mlcls_tf.data.splits import leaked, plan_splits
from mlcls_tf.jobs import evaluation
from mlcls_tf.jobs.config import EvaluateConfig, TrainConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.serving.comparison import dead_leaves
from tfrecords_tools.conversion.job import records_of_rows
from tfrecords_tools.reading import Records

PHOTOS = [Image.fromarray(each) for each in dead_leaves(30, 160)]


def jpeg(picture, quality=92):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def with_copies(photo):
    return [
        jpeg(photo),
        jpeg(photo, 60),
        jpeg(photo.resize((120, 120))),
        jpeg(photo.crop((9, 5, 150, 148))),
    ]


def row(image, index, split="train", group=""):
    return {"image": image, "labels": ["ab"[index % 2]], "split": split, "group": group}


@pytest.mark.parametrize("folds", [0, 3])
def test_near_copies_stay_on_one_side(tmp_path, folds):
    rows = [row(each, at) for at, photo in enumerate(PHOTOS[:20]) for each in with_copies(photo)]
    plan = plan_splits(Records(records_of_rows(rows)), tmp_path, folds=folds)
    for held_out in plan.folds or [plan.validation]:
        assert 0 < len(held_out) < 40 and len(held_out) == 4 * len(set(held_out // 4))
    assert not leaked(plan, tmp_path).any()


def test_the_frames_of_one_video_cannot_be_kept_apart_and_are_marked(tmp_path):
    scene = Image.fromarray(dead_leaves(1, 240)[0])
    frames = [scene.crop((at // 4, at // 8, 200 + at // 4, 200 + at // 8)) for at in range(120)]
    rows = [row(jpeg(frame, 70 + at % 8), at) for at, frame in enumerate(frames)]
    assert leaked(plan_splits(Records(records_of_rows(rows)), tmp_path), tmp_path).mean() > 0.9


def test_the_sources_own_splits_share_copies_and_groups(tiny_preset, tmp_path, no_monitor):
    rows = [row(jpeg(photo), at, group=f"g{at}") for at, photo in enumerate(PHOTOS[:12])]
    for split, fresh in (("val", range(12, 20)), ("test", range(21, 29))):
        rows += [row(jpeg(PHOTOS[at]), at, split) for at in fresh]
        rows += [row(with_copies(PHOTOS[at])[2 + (split == "test")], at, split) for at in (0, 1)]
        rows += [row(jpeg(PHOTOS[fresh.stop]), 2, split, group="g2")]
    tagger = mlcls_tf.fit(rows, model_dir=tmp_path, trunk=tiny_preset, image_size=32, head_epochs=2)
    assert StoredModel.open(tmp_path).history["rows"].tolist() == [*range(12, 20)]
    assert tagger.metrics["images"] == 11 and tagger.metrics["without_shared"]["images"] == 8


def test_the_validation_report_shows_the_maps_of_the_folds_and_doubts_their_labels(
    tiny_records, tiny_preset, tmp_path, monkeypatch
):
    flags = {"trunk": str(tiny_preset), "image_size": 32, "head_epochs": 20, "folds": 2}
    config = TrainConfig(records_dir=str(tiny_records), model_dir=str(tmp_path), **flags)
    train(dataclasses.replace(config, train_split="train+val", precision="float32"))
    assert not (tmp_path / "eval/test/doubts.csv").exists()
    with (tmp_path / "eval/val/doubts.csv").open(encoding="utf-8") as file:
        doubted = {each["image"] for each in csv.DictReader(file)}
    assert doubted and doubted <= set(Records(tiny_records).examples("train+val").ids)
    curve = b"".join(map(Path.read_bytes, (tmp_path / "logs/fold1_head").iterdir()))
    assert b"validation/map" in curve

    shown = {}
    monkeypatch.setattr("mlcls_tf.runtime.precision._processor_has", lambda _: False)
    monkeypatch.setattr(evaluation, "describe", lambda _: "")
    monkeypatch.setattr(evaluation, "write_results", lambda *_, maps, **__: shown.update(maps=maps))
    evaluation.evaluate(EvaluateConfig(model_dir=str(tmp_path), split="val"))
    # A logit is its map's log-mean-exp plus a prior, which is the same throughout a fold.
    history, maps = StoredModel.open(tmp_path).history, np.float64(shown["maps"]([*range(72)]))
    priors = history["cnn"] - np.log(np.mean(maps / (1 - maps), axis=(1, 2)))
    for fold in (0, 1):
        assert np.ptp(priors[history["fold"] == fold], axis=0).max() < 0.02
    assert json.loads((tmp_path / "eval/test/metrics.json").read_text())["role"] == "test"
