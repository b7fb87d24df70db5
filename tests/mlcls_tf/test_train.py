"""The main job, from a source to a scored SavedModel."""

import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import sklearn.metrics
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

import mlcls_tf
from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.training import train
from mlcls_tf.runtime import arrays
from tfrecords_tools.base import cli
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import PRESENT, UNKNOWN


def flagfile_config(name, **flags):
    words = [f"--flagfile={name}", *(f"--{key}={value}" for key, value in flags.items())]
    return cli.parse(TrainConfig, flagfiles.locate(words))[0]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The README's first command, cut to two epochs and run in an empty folder."""
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-m", "mlcls_tf.train", "--flagfile=configs/demo.flags"]
    done = subprocess.run(
        [*command, "--records_dir=records", "--epochs=2"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (
        "mAP" in done.stdout
        and "Running on the CPU" in done.stdout
        and "saved_model" in done.stdout
    )
    return folder / "runs" / "demo", Records(folder / "records")


def test_the_demo_learns_and_its_map_is_scikit_learns(demo, read_scores):
    model_dir, records = demo
    ids, scores = read_scores(model_dir)
    examples = records.examples("test")
    header = (model_dir / "eval" / "test" / "scores.csv").read_text().splitlines()[0]
    assert (header.split(","), ids) == (["image", *records.classes], examples.ids)
    metrics = json.loads((model_dir / "eval" / "test" / "metrics.json").read_text())
    expected = sklearn.metrics.average_precision_score(examples.states == PRESENT, scores)
    assert metrics["map"] == pytest.approx(expected, abs=1e-12)
    assert min(metrics["map"], metrics["macro_f1"], metrics["pointing_game"]) > 0.9
    assert json.loads((model_dir / "summary.json").read_text())["train_images"] == 1000


def test_the_saved_model_gives_the_scores_in_the_table(demo, read_scores):
    model_dir, records = demo
    examples, loaded = records.examples("test"), tf.saved_model.load(model_dir / "saved_model")
    files = tf.constant([examples.image(row) for row in range(len(examples))])
    found = loaded.signatures["serving_default"](image_bytes=files)["scores"]
    np.testing.assert_allclose(found, read_scores(model_dir)[1], atol=1e-4)


def test_tensorboard_has_losses_curves_pictures_and_flags(demo):
    events = EventMultiplexer().AddRunsFromDirectory(str(demo[0] / "logs"))
    events.Reload()
    scalars = events.PluginRunToTagToContent("scalars")["network"]
    losses = {"loss/total", "loss/activation", "loss/classification"}
    assert set(scalars) == losses | {"learning_rate", "images_per_second", "validation/map"}
    assert len(events.PluginRunToTagToContent("pr_curves")["validation"]) == 6
    assert len(events.PluginRunToTagToContent("images")["network"]) == 6
    assert events.PluginRunToTagToContent("hparams")["validation"]
    totals = [
        tf.make_ndarray(each.tensor_proto) for each in events.Tensors("network", "loss/total")
    ]
    assert totals[-1] < totals[0] / 3


def test_fine_tuning_a_preset_moves_only_the_blocks_asked_for(
    tiny_records, tiny_preset, tmp_path, no_monitor
):
    def trunk_after(name, **flags):
        settings = {"records_dir": str(tiny_records), "trunk": str(tiny_preset), "image_size": 32}
        settings["precision"] = "float32"  # In 16 bits, rounding the kernels hides so small a step.
        train(
            TrainConfig(
                model_dir=str(tmp_path / name), head_epochs=1, epochs=1, **settings, **flags
            )
        )
        weights = arrays.load_weights(tmp_path / name / "model" / "weights.safetensors")
        return np.concatenate(
            [each.ravel() for key, each in weights.items() if key.startswith("encoder")]
        )

    frozen, tuned = trunk_after("frozen", frozen_blocks=1), trunk_after("tuned")
    assert 0 < np.abs(frozen - tuned).max() < 1e-3


def test_evaluate_predict_and_the_saved_model_all_take_the_second_size(
    tiny_records, tmp_path, read_scores
):
    def run(name, **flags):
        settings = {"records_dir": str(tiny_records), "trunk": "light_cnn", "image_size": 32}
        train(TrainConfig(model_dir=str(tmp_path / name), **settings, **flags))
        return read_scores(tmp_path / name)[1]

    run("first", epochs=3)
    # The head trains on cached features of the first size alone.
    warm = {"init_from": str(tmp_path / "first"), "head_epochs": 3, "epochs": 0}
    table = run("both", second_size=48, **warm)
    examples = Records(tiny_records).examples("test")
    files = [examples.image(row) for row in range(len(examples))]
    loaded = tf.saved_model.load(tmp_path / "both" / "saved_model")
    served = loaded.signatures["serving_default"](image_bytes=tf.constant(files))
    assert served["maps"].shape[1:3] == (3, 3)
    np.testing.assert_allclose(served["scores"], table, atol=1e-4)
    found = mlcls_tf.load(tmp_path / "both").predict_many(files)
    np.testing.assert_allclose([list(each.scores.values()) for each in found], table, atol=1e-4)


@pytest.fixture
def partly_labelled_voc(tmp_path):
    """Twelve training images: some with boxes, some with per-class lists only, one unknown."""
    root = tmp_path / "voc"
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for index in range(12):
        Image.new("RGB", (40, 30), (20 * index, 90, 9)).save(root / f"JPEGImages/{index}.jpg")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    for index in range(6):
        name = ("cat", "dog")[index % 2]
        xml = f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        (root / f"Annotations/{index}.xml").write_text(xml)
    lists = root / "ImageSets/Main"
    (lists / "train.txt").write_text("".join(f"{index}\n" for index in range(12)))
    for name, flags in {"cat": [1, -1] * 5 + [0, 1], "dog": [-1, 1] * 6}.items():
        (lists / f"{name}_train.txt").write_text(
            "".join(f"{at} {flag}\n" for at, flag in enumerate(flags))
        )
    return root


def test_the_papers_recipe_runs_on_partial_labels(partly_labelled_voc, tmp_path, read_scores):
    folders = {name: tmp_path / name for name in ("model_dir", "records_dir")}
    config = flagfile_config(
        "voc07_paper",
        source=partly_labelled_voc,
        train_split="train",
        trunk="light_cnn",
        image_size=32,
        epochs=1,
        **folders,
    )
    train(config)
    examples = Records(folders["records_dir"]).examples("train")
    assert (examples.states == UNKNOWN).any() and sum(map(len, examples.boxes)) == 6
    ids, scores = read_scores(folders["model_dir"], "val")
    summary = json.loads((folders["model_dir"] / "summary.json").read_text())
    assert summary["train_images"] + len(ids) == 12 and np.isfinite(scores).all()


def test_the_iaprtc12_recipe_runs_on_the_real_labels(real_data, tmp_path):
    """On the first rows of the standard split, with stand-in images."""
    with tarfile.open(real_data / "iaprtc12_split.tar.bz2") as archive:
        archive.extractall(tmp_path / "source", filter="data")
    for split, count in (("train", 60), ("test", 12)):
        names, labels = (
            tmp_path / f"source/iaprtc12_{split}_{end}" for end in ("list.txt", "annot.hvecs")
        )
        names.write_text("\n".join(names.read_text().split()[:count]))
        labels.write_bytes(labels.read_bytes()[: count * 2 * 292])
        for index, name in enumerate(names.read_text().split()):
            path = tmp_path / f"source/iaprtc12/images/{name}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (20, 20), (4 * index, count, 0)).save(path)
    small = {"image_size": 32, "epochs": 1, "annotator_epochs": 1, "annotator_width": 8}
    metrics = train(
        flagfile_config("iaprtc12", source=tmp_path / "source", model_dir=tmp_path / "run", **small)
    )
    assert set(metrics["models"]) == {"cnn", "rnn", "cnn_rnn"} and metrics["output"] == "cnn_rnn"
    loaded = tf.saved_model.load(tmp_path / "run" / "saved_model")
    assert loaded.signatures["class_names"]()["class_names"].shape == (291,)
