"""Damage, full disks, and folders from other people."""

import contextlib
import dataclasses
import json
import shutil
import signal
import socket
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.jobs import training
from mlcls_tf.jobs.config import EvaluateConfig, OperatingPoint
from mlcls_tf.jobs.evaluation import evaluate
from mlcls_tf.jobs.training import train
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.serving import saved_model
from mlcls_tf.training.checkpoints import Checkpoints, Position
from mlcls_tf.training.optimizers import Optimization
from mlcls_tf.training.summaries import Log
from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError

pytestmark = pytest.mark.usefixtures("no_monitor")


@contextlib.contextmanager
def disk_with_room_for(size):
    """Makes the system fail any write past `size` bytes of a file."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def flip_a_byte(path):
    with path.open("rb+") as file:
        file.seek(middle := path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(middle)
        file.write(bytes([byte ^ 255]))


@pytest.fixture
def model_dir(tiny_run, tmp_path):
    """A model as someone would send it."""
    shutil.copytree(Path(tiny_run.model_dir) / "model", tmp_path / "sent/model")
    return tmp_path / "sent"


def edit_description(model_dir, **changes):
    path = model_dir / "model/model.json"
    values = json.loads(path.read_text())
    for name, value in changes.items():
        values[name] = values[name] | value if isinstance(value, dict) else value
    path.write_text(json.dumps(values))


@pytest.fixture
def checkpoints(tmp_path):
    made = Checkpoints(tmp_path, "line")
    for step in (1, 2, 3):
        made.save([np.full(1000, step, np.float32)], Position(step, 0.5))
    return made


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_byte,
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        lambda path: path.write_bytes(b""),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, damage, capsys):
    _, newest = sorted(checkpoints.folder.iterdir())
    damage(newest)
    variable = keras.Variable(np.zeros(1000, np.float32))
    assert checkpoints.restore([variable]) == Position(2, 0.5)
    assert (variable.numpy() == 2).all() and f"{newest} is damaged" in capsys.readouterr().out


def test_a_checkpoint_of_another_optimizer_is_refused_and_kept(checkpoints):
    with pytest.raises(UserError, match="--precision"):
        checkpoints.restore([keras.Variable(0.0), keras.Variable(np.zeros(1000))])


def test_a_full_disk_keeps_the_checkpoints(checkpoints):
    before = sorted(checkpoints.folder.iterdir())
    with pytest.raises(UserError, match=r"disk is full.*line-0+4\.npz"), disk_with_room_for(2000):
        checkpoints.save([np.zeros(1000, np.float32)], Position(4))
    assert sorted(checkpoints.folder.iterdir()) == before


@pytest.mark.parametrize("room", [0, 2000])
def test_a_full_disk_under_tensorboard_is_named(tmp_path, room):
    with (
        pytest.raises(UserError, match=r"disk is full.*logs"),
        disk_with_room_for(room),
        contextlib.closing(Log(tmp_path / "logs")) as log,
    ):
        for step in range(100):
            log.scalars(step, {"loss": 1.0})


def test_a_full_disk_keeps_the_model_and_its_export(tiny_run, model_dir):
    shutil.copytree(Path(tiny_run.model_dir) / "saved_model", model_dir / "saved_model")
    before, model = sorted(model_dir.rglob("*")), StoredModel.open(model_dir)
    loaded = model.load()
    with (
        pytest.raises(UserError, match=r"disk is full.*saved_model\."),
        disk_with_room_for(500_000),
    ):
        saved_model.write(model, OperatingPoint(), model_dir / "saved_model")
    with pytest.raises(UserError, match=r"disk is full.*sent.model\."), disk_with_room_for(500_000):
        model.write(loaded, model.history)
    assert sorted(model_dir.rglob("*")) == before


def test_too_little_space_stops_before_extraction_and_leaves_no_run(warm_config, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"feature cache needs.*--cache_dir"):
        train(warm_config)
    assert not list(Path(warm_config.cache_dir).rglob("*.0"))
    assert not Path(warm_config.model_dir).parent.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"train_split": "tarin"}, "no split 'tarin'"), ({"frozen_blocks": 9}, "only 4 blocks")],
)
def test_a_mistake_leaves_no_folder(warm_config, change, message):
    with pytest.raises(UserError, match=message):
        train(dataclasses.replace(warm_config, **change))
    assert not Path(warm_config.model_dir).parent.exists()


def test_a_nan_loss_keeps_the_last_good_checkpoint(warm_config, monkeypatch):
    monkeypatch.setattr(Optimization, "rate_at", lambda _, step, steps: [1e-3, np.nan][step > 2])
    with pytest.raises(UserError, match="NaN or infinite by step 4"):
        train(warm_config)
    with np.load(max(Path(warm_config.model_dir).glob("checkpoints/head/*"))) as kept:
        assert kept["step"] == 3 and all(np.isfinite(each).all() for each in kept.values())


@pytest.mark.parametrize("while_running", [False, True])
def test_a_damaged_shard_is_named(warm_config, tmp_path, monkeypatch, while_running):
    records = shutil.copytree(warm_config.records_dir, tmp_path / "records")
    shard = next(records.glob("*-train.tfrecord*"))
    if while_running:
        learn = training.learn
        monkeypatch.setattr(training, "learn", lambda *a, **k: flip_a_byte(shard) or learn(*a, **k))
    else:
        flip_a_byte(shard)
    with pytest.raises(UserError) as error:
        train(dataclasses.replace(warm_config, records_dir=str(records)))
    assert str(error.value).startswith(f"{shard} is damaged") and "\n" not in str(error.value)


def exhaust_tensorflow(shape):
    # Its allocator waits ten seconds before it gives up in earnest.
    raise tf.errors.ResourceExhaustedError(None, None, f"OOM when allocating tensor {shape}")


@pytest.mark.parametrize("allocate", [exhaust_tensorflow, np.ones])
def test_running_out_of_memory_is_named(warm_config, monkeypatch, allocate):
    monkeypatch.setattr(training, "learn", lambda *_, **__: allocate([2**55]))
    with pytest.raises(UserError, match=r"Out of memory.*--batch_size"):
        train(warm_config)


def test_sigterm_outside_the_loop_leaves_no_scratch_file(tmp_path):
    def main(_):
        with files.replacing(tmp_path / "file") as scratch:
            scratch.touch()
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        cli.run(OperatingPoint, main, argv=[])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "version 99"),
        ({"classes": ["one"]}, "damaged"),
        ({"encoders": [{"kind": "other", "image_size": 32}]}, "damaged"),
        ({"head": {"annotator_width": 4}}, "not those of its model.json"),
    ],
)
def test_an_altered_description_is_named(model_dir, changes, message):
    edit_description(model_dir, **changes)
    with pytest.raises(UserError, match=message):
        StoredModel.open(model_dir).load()


def test_pickled_arrays_are_not_loaded(model_dir):
    np.savez(model_dir / "model/history.npz", states=np.array([{}], object))
    with pytest.raises(UserError, match=r"history\.npz is damaged.*allow_pickle"):
        StoredModel.open(model_dir).load(point=OperatingPoint(min_precision=0.5))


def test_a_flipped_byte_in_the_weights_is_named(model_dir):
    flip_a_byte(model_dir / "model/weights.safetensors")
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        StoredModel.open(model_dir).load()


@pytest.mark.parametrize(
    ("backbone", "nested"),
    [
        ("ResNetBackbone", {"module": "keras.layers", "class_name": "Lambda"}),
        ("ResNetBackbone", {"module": "keras.layers", "class_name": "TFSMLayer"}),
        ("ResNetBackbone", {"module": "builtins", "class_name": "function", "config": "print"}),
        ("Tokenizer", None),
    ],
)
def test_a_description_cannot_name_code(model_dir, backbone, nested):
    preset = {"class_name": backbone, "config": {"layers": [nested]}}
    edit_description(
        model_dir, encoders=[{"kind": "keras_hub", "image_size": 32, "settings": preset}]
    )
    with pytest.raises(UserError, match="could run code"):
        StoredModel.open(model_dir).load()


def test_a_model_folder_cannot_send_our_writes_elsewhere(model_dir, tiny_run, tmp_path):
    other, config = tmp_path / "documents", EvaluateConfig(model_dir=str(model_dir))
    other.mkdir()
    edit_description(model_dir, frozen_trunk=True, cache_dir=str(other))
    assert evaluate(config)["images"] == 24

    edit_description(model_dir, records_dir=str(other))
    with pytest.raises(UserError, match="holds no records"):
        evaluate(config)

    shutil.rmtree(model_dir / "eval")
    (model_dir / "eval").symlink_to(other)
    with pytest.raises(UserError, match="is a link"):
        evaluate(config)
    with pytest.raises(UserError, match="is a link"):
        train(dataclasses.replace(tiny_run, model_dir=str(model_dir), overwrite=True))
    assert not list(other.iterdir())


def test_cached_weights_need_no_connection(warm_config, monkeypatch):
    cached = huggingface_hub.try_to_load_from_cache("facebook/dinov2-small", "model.safetensors")
    if not isinstance(cached, str):
        pytest.skip("facebook/dinov2-small has not been downloaded here")
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no connection in this test")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    config = dataclasses.replace(
        warm_config, trunk="hf://facebook/dinov2-small", image_size=28, init_from=None
    )
    assert train(config)["images"] == 24
    assert not attempts
