"""How a network computes on the hardware at hand. None of this changes its weights."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Runtime:
    """How to build a network. The defaults give the plain float32 graph that exports need.

    Attributes:
        policy: The dtype policy of the trunk and neck. Weights, head and losses are float32.
        cpu_kernels: Use the convolutions that do less arithmetic, which pay on a CPU.
        least_batch: Pad the input of a convolution or a pooling to this many images. oneDNN fails
            on an empty batch, which a replica may get. Without AVX-512 it also convolves a batch of
            one hundreds of times slower than a batch of two.
        unroll: Leave no loop in the annotator's graph, for converters that cannot take one.
        xla: Compile a transformer's blocks for inference, or run them in 8 bits if they are
            quantized. XLA only slows convolutions down.
    """

    policy: str = "float32"
    cpu_kernels: bool = False
    least_batch: int = 0
    unroll: bool = False
    xla: bool = False


def choose_runtime(precision: str = "auto", gains_from_16_bits: bool = True) -> Runtime:
    """The fastest way to run a network here. Call it in the scope of the strategy that runs it.

    Args:
        precision: `auto`, or the dtype to compute in.
        gains_from_16_bits: False for a network too small to run faster in bfloat16 on a CPU.
    """
    gpus = tf.config.get_visible_devices("GPU")
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    has_bfloat16 = onednn != "0" and _processor_has("avx512_bf16")
    if precision == "auto":
        if gpus:
            details = map(tf.config.experimental.get_device_details, gpus)
            oldest = min(each.get("compute_capability", (0, 0))[0] for each in details)
            precision = "bfloat16" if oldest >= 8 else "float16" if oldest == 7 else "float32"
        else:  # On a processor without instructions for it, bfloat16 is far slower than float32.
            precision = "bfloat16" if has_bfloat16 and gains_from_16_bits else "float32"
    policy = precision if precision == "float32" else f"mixed_{precision}"
    if gpus:
        return Runtime(policy, xla=True)
    least_batch = int(tf.distribute.get_strategy().num_replicas_in_sync > 1)
    if onednn == "1" and not _processor_has("avx512f"):
        least_batch = 2
    return Runtime(policy, cpu_kernels=True, least_batch=least_batch, xla=True)


@contextlib.contextmanager
def without_tf32(precision: str = "float32") -> Iterator[None]:
    """Makes float32 exact within the block, unless `precision` asks for anything else.

    On recent GPUs TensorFlow multiplies float32 matrices in TF32, which keeps 10 of the mantissa's
    23 bits. That setting belongs to the whole process, so it is put back afterwards.
    """
    was_allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(was_allowed and precision != "float32")
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_allowed)


def _processor_has(instructions: str) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and instructions in cpuinfo.read_text()
