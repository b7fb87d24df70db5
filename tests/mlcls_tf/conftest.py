"""Tiny data and a tiny pretrained trunk, made once for all tests that train."""

import csv
import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from mlcls_tf.encoders import hub, table
from mlcls_tf.jobs.config import TrainConfig
from tests.mlcls_tf import tiny_siglip
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.sources import demo
from tfrecords_tools.sources.options import SourceOptions


@pytest.fixture(scope="session")
def tiny_records(tmp_path_factory):
    """The records of 48 train, 24 val and 24 test pictures of the demo. Not to be altered."""
    folder = tmp_path_factory.mktemp("tiny") / "records"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "SPLIT_SIZES", {"train": 48, "val": 24, "test": 24})
        return ensure_records(SourceOptions(format="demo", records_dir=str(folder)))


@pytest.fixture(scope="session")
def tiny_preset(tmp_path_factory):
    """The folder of a random one-block DINOv2 with 8-pixel patches, for `--image_size=32`."""
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.DINOV2Backbone(
        patch_size=8,
        num_layers=1,
        hidden_dim=16,
        num_heads=2,
        intermediate_dim=32,
        image_shape=(32, 32, 3),
        position_embedding_shape=(32, 32),
    )
    folder = tmp_path_factory.mktemp("tiny") / "preset"
    backbone.save_to_preset(str(folder))
    return folder


@pytest.fixture(scope="session")
def tiny_run(tiny_records, tmp_path_factory):
    """The flags of a finished run of the light CNN, all in `model_dir`. Not to be altered."""
    from mlcls_tf.jobs.training import train

    config = TrainConfig(
        records_dir=str(tiny_records),
        model_dir=str(tmp_path_factory.mktemp("tiny") / "model"),
        trunk="light_cnn",
        image_size=32,
        epochs=2,
        batch_size=10,
        checkpoint_seconds=0,
    )
    train(config)
    return config


@pytest.fixture
def warm_config(tiny_run, tmp_path):
    """A head on the cached features of `tiny_run`'s trunk: the cheapest job that has a cache."""
    return dataclasses.replace(
        tiny_run,
        init_from=tiny_run.model_dir,
        model_dir=str(tmp_path / "runs" / "model"),
        cache_dir=str(tmp_path / "cache"),
        head_epochs=1,
        epochs=0,
    )


@pytest.fixture
def no_monitor(monkeypatch):
    """Leaves out TensorBoard's pictures, whose graphs take longer to trace than a tiny stage."""
    monkeypatch.setattr("mlcls_tf.training.stages.monitor", lambda *_: None)


@pytest.fixture(scope="session")
def read_scores():
    """Gives the ids and the scores [N, C] of an evaluation."""

    def read(model_dir, split="test"):
        with (Path(model_dir) / "eval" / split / "scores.csv").open(encoding="utf-8") as file:
            rows = list(csv.reader(file))[1:]
        return [row[0] for row in rows], np.array([row[1:] for row in rows], float)

    return read


# Without AVX-512, the command would turn oneDNN on, and its sums would differ from this process's.
CPU_INFO = Path("/proc/cpuinfo")
HAS_AVX512 = CPU_INFO.exists() and "avx512f" in CPU_INFO.read_text()
SAME_KERNELS = {} if HAS_AVX512 else {"TF_ENABLE_ONEDNN_OPTS": "0"}


class Binary(subprocess.Popen):
    """`mlcls_tf.train` in a process of its own."""

    def __init__(self, config, log, **environment):
        flags = [f"--{name}={value}" for name, value in vars(config).items() if value is not None]
        self.log = log
        with log.open("w") as file:
            super().__init__(
                [sys.executable, "-m", "mlcls_tf.train", *flags],
                cwd=Path(__file__).parents[2],
                env=SAME_KERNELS | os.environ | environment,
                stdout=file,
                stderr=file,
            )

    def run_until(self, folder, pattern):
        deadline = time.monotonic() + 600
        while not any(Path(folder).glob(pattern)):
            assert self.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.005)

    def result(self):
        return self.wait(timeout=600), self.log.read_text()


@pytest.fixture
def start_train(tmp_path):
    """Starts a `Binary`, which does not outlive the test."""
    started = []

    def start(config, **environment):
        started.append(Binary(config, tmp_path / f"process{len(started)}.log", **environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    return tiny_siglip.write_colour_reader(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def hub_models(monkeypatch, reader, tiny_preset):
    """The hub's cache, which a test may empty. Nothing can be downloaded."""
    models = {table.NAMES_MODEL: reader, table.DEFAULT_TRUNK.removeprefix("hf://"): tiny_preset}

    def refuse(*_, **__):
        raise OSError("There is no connection.")

    monkeypatch.setattr(hub, "cached_folder", models.get)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    return models


@pytest.fixture
def tiny_defaults(hub_models, monkeypatch):
    """`hub_models`, with a default size of image that suits the tiny trunk and SigLIP."""
    kind = table.kind_named(table.DEFAULT_TRUNK)
    monkeypatch.setitem(table.TRUNKS, kind, dataclasses.replace(table.TRUNKS[kind], image_size=224))
    return hub_models
