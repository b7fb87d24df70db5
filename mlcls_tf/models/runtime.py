"""How a network computes on the hardware at hand. None of this changes its weights."""

import ctypes
import dataclasses
import os
import platform
from pathlib import Path

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Runtime:
    """The defaults give the plain float32 graph that runs anywhere, as exports need.

    Attributes:
        policy: The trunk's Keras dtype policy. Weights, the head and the losses are float32.
        cpu_kernels: Use the convolutions that do less arithmetic, which pay on a CPU.
        unroll: Leave no loop in the annotator's graph, for converters that cannot take one.
    """

    policy: str = "float32"
    cpu_kernels: bool = False
    unroll: bool = False


def choose_runtime(trunk: str, precision: str = "auto") -> Runtime:
    """The fastest way to run a kind of trunk here; `precision` may name a dtype to use instead."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        _keep_freed_memory()
    if precision == "auto":
        if gpus:
            details = map(tf.config.experimental.get_device_details, gpus)
            oldest = min(each.get("compute_capability", (0, 0))[0] for each in details)
            precision = "bfloat16" if oldest >= 8 else "float16" if oldest == 7 else "float32"
        else:  # Without its instructions bfloat16 is far slower; the light CNN has little to gain.
            precision = "bfloat16" if trunk != "light_cnn" and _has_bfloat16() else "float32"
    return Runtime(precision if precision == "float32" else f"mixed_{precision}", not gpus)


def _has_bfloat16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    uses_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return uses_onednn and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()


def _keep_freed_memory() -> None:
    """Stops glibc from giving large tensors' pages back, only to fault them in again each step.

    That costs a transformer a sixth of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        mallopt(trim_threshold, 1 << 30)
        mallopt(top_pad, 64 << 20)
        mallopt(mmap_threshold, 32 << 20)
