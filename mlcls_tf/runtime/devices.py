"""What the devices at hand are, and what suits them."""

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.precision import Runtime

# VGG-16, whose activations are the largest, holds about 2 GB of them for this many in float32.
_GPU_BATCH_PIXELS = 64 * 224 * 224
_GPU_MOST_IMAGES = 256

# What NVIDIA's driver puts in place for a GPU: on Linux, and under Windows's subsystem for Linux.
_DRIVER_FILES = ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so*")
_ROOT = Path("/")


def describe(
    cluster: Cluster, runtime: Runtime, quantized: bool = False
) -> tuple[str, dict[str, Any]]:
    """The devices and the precision, as a sentence to print and as entries for summary.json.

    The devices are this worker's. The others are not asked, so the chief alone may call this.
    """
    local = cluster.strategy.extended.worker_devices
    if tf.DeviceSpec.from_string(local[0]).device_type == "GPU":
        details = map(tf.config.experimental.get_device_details, _gpus())
        names = [each.get("device_name", "GPU") for each in details]
        where = f"{len(local)} GPU{'s' * (len(local) > 1)} ({', '.join(dict.fromkeys(names))})"
    else:
        names, where = ["CPU"], "the CPU"
    if cluster.workers > 1:
        where += f" of each of {cluster.workers} workers"
    sentence = f"Running on {where}, in {runtime.policy.removeprefix('mixed_')}."
    sentence += " The trunk runs in 8 bits, on the CPU." * quantized
    if unused := _has_unusable_gpu():
        sentence += (
            " This machine has an NVIDIA GPU, but TensorFlow cannot use it. Install the cuda extra "
            'for its libraries: in this project\'s folder, run pip install ".[cuda]". If it is '
            "installed, check the driver with nvidia-smi, and check CUDA_VISIBLE_DEVICES."
        )
    return sentence, {
        "devices": names,
        "workers": cluster.workers,
        "replicas": cluster.strategy.num_replicas_in_sync,
        "precision": runtime.policy,
        "unused_gpu": unused,
    }


def inference_batch(cpu_batch: int, pixels: int) -> int:
    """How many images of `pixels` pixels each one device should take at a time, without gradients.

    A CPU is quickest with the small `cpu_batch` that suits its caches. A GPU needs a large batch to
    stay busy, so it gets the largest power of two within a budget of pixels.
    """
    if not _gpus():
        return cpu_batch
    fitting = min(max(_GPU_BATCH_PIXELS // pixels, 1), _GPU_MOST_IMAGES)
    return 1 << (fitting.bit_length() - 1)


def _gpus() -> list[tf.config.PhysicalDevice]:
    return tf.config.get_visible_devices("GPU")


def _has_unusable_gpu() -> bool:
    """Whether the driver shows a GPU that TensorFlow does not, and that the user has not hidden."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    is_hidden = not (first.isdigit() or first.startswith(("GPU-", "MIG-")))
    if is_hidden or tf.config.list_physical_devices("GPU"):
        return False
    return any(any(_ROOT.glob(pattern)) for pattern in _DRIVER_FILES)
