"""Suits the C allocator to networks that run on the CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Stops glibc from giving large tensors' pages back, only to fault them in again each step.

    That costs a transformer a sixth of its time, and half in a virtual machine. A thread's own
    arena cannot hold a large tensor at all, so call this before TensorFlow starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 1 << 30)
        mallopt(_TOP_PAD, 64 << 20)
        mallopt(_MMAP_MAX, 0)
        mallopt(_ARENA_MAX, 1)
