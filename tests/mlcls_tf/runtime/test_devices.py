"""There is no GPU here, so these tests stand one in for TensorFlow's and the driver's answers."""

import types

import pytest
import tensorflow as tf

from mlcls_tf.runtime import devices
from mlcls_tf.runtime.precision import Runtime


def cluster_of(kind, count=1, workers=1):
    names = [f"/job:localhost/replica:0/task:0/device:{kind}:{index}" for index in range(count)]
    extended = types.SimpleNamespace(worker_devices=names)
    strategy = types.SimpleNamespace(extended=extended, num_replicas_in_sync=count * workers)
    return types.SimpleNamespace(strategy=strategy, workers=workers)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets up the driver's files, the GPUs that TensorFlow finds, and those that it may use."""

    def set_up(files=(), found=0, visible=0, variable=None):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        monkeypatch.setattr(devices, "_ROOT", tmp_path)
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"] * found)
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"] * visible)
        details = {"device_name": "Tesla T4"}
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if variable is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)

    return set_up


def test_gpus_and_workers_are_named(machine):
    machine(["dev/nvidia0"], found=2, visible=2)
    assert devices.describe(cluster_of("GPU", 2, workers=3), Runtime("mixed_float16")) == (
        "Running on 2 GPUs (Tesla T4) of each of 3 workers, in float16.",
        {
            "devices": ["Tesla T4", "Tesla T4"],
            "workers": 3,
            "replicas": 6,
            "precision": "mixed_float16",
            "unused_gpu": False,
        },
    )


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({}, False),
        ({"files": ["dev/nvidiactl"]}, False),
        ({"files": ["dev/nvidia0"]}, True),
        ({"files": ["usr/lib/wsl/lib/libcuda.so.1"]}, True),
        ({"files": ["dev/nvidia3"], "variable": "0,1"}, True),
        ({"files": ["dev/nvidia0"], "variable": "GPU-8932f937"}, True),
        ({"files": ["dev/nvidia0"], "variable": ""}, False),
        ({"files": ["dev/nvidia0"], "variable": "-1"}, False),
        ({"files": ["dev/nvidia0"], "found": 1}, False),
    ],
)
def test_an_unused_gpu_is_named_unless_the_user_hid_it(machine, settings, warns):
    machine(**settings)
    sentence, summary = devices.describe(cluster_of("CPU"), Runtime())
    assert sentence.startswith("Running on the CPU, in float32.")
    assert ("cuda extra" in sentence) == summary["unused_gpu"] == warns


@pytest.mark.parametrize(("side", "batch"), [(32, 256), (224, 64), (336, 16), (448, 16), (4000, 1)])
def test_only_a_gpus_batch_follows_the_image_size(machine, side, batch):
    machine()
    assert devices.inference_batch(8, side**2) == 8
    machine(found=1, visible=1)
    assert devices.inference_batch(8, side**2) == batch
