import dataclasses
import json
import types

import numpy as np
import pytest

from mlcls_tf.encoders import table
from mlcls_tf.jobs import input_size
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.preparation import prepare
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.jobs.training import train
from mlcls_tf.runtime.cluster import Cluster
from tfrecords_tools.reading import Records


def photos(sides, pixels, count=30):
    """Each has one tag, with a square box of each of the `sides`."""
    boxes = np.float32([[0, 0, 0, side, side, 0] for side in sides]).reshape(-1, 6)
    return types.SimpleNamespace(boxes=[boxes] * count, sizes=np.full((count, 2), pixels))


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        (photos([0.25], 2000), None),
        (photos([0.06], 2000), 504),
        (photos([0.0], 2000), 756),
        (photos([0.01], 640), 504),
        (photos([0.01], 400), None),
        (photos([0.01, 0.01, 0.5], 2000), None),
        (photos([0.01], 2000, count=3), None),
        (photos([], 2000), None),
        (photos([0.01], 2000, count=5000), 504),
    ],
)
def test_the_size_follows_each_tags_largest_box_within_the_photos_own_pixels(examples, expected):
    config, note = input_size.for_boxes(TrainConfig(), examples)
    assert (config.image_size, config.tiles) == (expected, expected and expected // 252)
    assert f"--image_size={expected}" in note if expected else not note
    assert config.layers == (expected and "6,12")


def test_a_large_set_is_only_told_of_the_size_that_would_fill_its_disk():
    config, note = input_size.for_boxes(TrainConfig(), photos([0.01], 2000, count=10_001))
    assert config == TrainConfig() and "pass --image_size=504 --tiles=2 --layers=6,12" in note


@pytest.mark.parametrize(
    "flags", [{"image_size": 252}, {"tiles": 1}, {"epochs": 1}, {"trunk": "dilated_vgg16"}]
)
def test_the_users_flags_are_kept(flags):
    given = TrainConfig(**flags)
    assert input_size.for_boxes(given, photos([0.01], 2000)) == (given, "")


def test_a_run_keeps_the_defaults_that_it_began_with(
    tiny_records, tiny_preset, tmp_path, monkeypatch, capsys
):
    row = dataclasses.replace(table.TRUNKS["keras_hub"], image_size=24, divisible=True)
    monkeypatch.setitem(table.TRUNKS, "keras_hub", row)
    places = {"records_dir": str(tiny_records), "cache_dir": str(tmp_path / "cache")}
    run = RunFolder(tmp_path / "run")
    given = TrainConfig(**places, model_dir=str(run.path), trunk=str(tiny_preset), head_epochs=1)

    def settled(config, folder=run):
        ready = prepare(config, Records(tiny_records), folder, Cluster())
        return ready.encoders[0].spec.image_size, ready.config.tiles, ready.config.act_loss

    train(given)
    assert "--image_size=72 --tiles=3" in capsys.readouterr().out
    assert "--tiles=3" in (run.path / "resolved.flags").read_text().splitlines()
    assert settled(given) == (72, 3, "peak")
    child = dataclasses.replace(given, init_from=str(run.path))
    assert settled(child, RunFolder(tmp_path / "child")) == (72, 3, "peak")

    earlier = json.loads(run.identity_file.read_text())  # As the last release would have left it.
    del earlier["flags"]["tiles"]
    earlier["flags"] |= {"image_size": 24, "act_loss": "rms"}
    run.identity_file.write_text(json.dumps(earlier))
    assert settled(given) == (24, None, "rms")
    assert settled(dataclasses.replace(given, seed=1, overwrite=True)) == (72, 3, "peak")
