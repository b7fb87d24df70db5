"""Tunes the C allocator for networks that run on the CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory for reuse. This affects the whole process.

    By default glibc returns a large tensor's pages to the system, and the next step faults them in
    again. That costs a transformer a sixth of its time, and half in a virtual machine. Call this
    before TensorFlow starts its threads, because a thread that already has its own arena still
    maps each large tensor anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 1 << 30)
        mallopt(_TOP_PAD, 64 << 20)
        mallopt(_MMAP_MAX, 0)
        mallopt(_ARENA_MAX, 1)
