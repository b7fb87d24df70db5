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
        pair_up: Give no convolution a batch of one image: without AVX-512, oneDNN runs that with
            a reference kernel, hundreds of times slower than a batch of two.
        unroll: Leave no loop in the annotator's graph, for converters that cannot take one.
    """

    policy: str = "float32"
    cpu_kernels: bool = False
    pair_up: bool = False
    unroll: bool = False


def choose_runtime(trunk: str, precision: str = "auto") -> Runtime:
    """The fastest way to run a kind of trunk here; `precision` may name a dtype to use instead."""
    gpus = tf.config.get_visible_devices("GPU")
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    if not gpus:
        _keep_freed_memory()
    if precision == "auto":
        if gpus:
            details = map(tf.config.experimental.get_device_details, gpus)
            oldest = min(each.get("compute_capability", (0, 0))[0] for each in details)
            precision = "bfloat16" if oldest >= 8 else "float16" if oldest == 7 else "float32"
        else:  # Without its instructions bfloat16 is far slower; the light CNN has little to gain.
            pays = trunk != "light_cnn" and onednn != "0" and _processor_has("avx512_bf16")
            precision = "bfloat16" if pays else "float32"
    policy = precision if precision == "float32" else f"mixed_{precision}"
    pair_up = not gpus and onednn == "1" and not _processor_has("avx512f")
    return Runtime(policy, cpu_kernels=not gpus, pair_up=pair_up)


def _processor_has(instructions: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and instructions in cpuinfo.read_text()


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
