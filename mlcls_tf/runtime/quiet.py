"""Keeps libraries' chatter off the terminal, so that a user's mistake gives one message."""

import contextlib
import gc
import importlib
import io
import logging
import os
import platform
import sys
from collections.abc import Iterator

from mlcls_tf.runtime import allocator


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops what Python and C++ code print, unless TF_CPP_MIN_LOG_LEVEL=0 asks to see it."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sink = os.open(os.devnull, os.O_WRONLY)
    descriptors = {1, 2}
    with contextlib.suppress(io.UnsupportedOperation):
        descriptors.add(sys.stderr.fileno())  # Under a memory limit, Python has one of its own.
    originals = {descriptor: os.dup(descriptor) for descriptor in descriptors}
    try:
        _redirect(dict.fromkeys(originals, sink))
        yield
    finally:
        _redirect(originals)
        for descriptor in (sink, *originals.values()):
            os.close(descriptor)


def import_tensorflow() -> None:
    """Imports TensorFlow and Keras quietly and quickly, and sets the process up for them.

    Only binaries may call this, because it changes the environment, malloc's settings, the garbage
    collector and TensorFlow's logger for the whole process.

    Two things save time. Keras would import scikit-learn for wrappers that are not used here, so
    that is hidden during the import. And the modules' objects never become garbage, so the
    collector is told to skip them, now and at exit.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow would otherwise take nearly all of each GPU's memory at the start.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves oneDNN off on processors with only AVX2, but it is faster there too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    gc.disable()
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        with silenced():
            if not importlib.import_module("tensorflow").config.list_physical_devices("GPU"):
                allocator.keep_freed_memory()
            importlib.import_module("keras")
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            # TensorFlow mistakes several functions, each traced once, for one that is retraced.
            logging.getLogger("tensorflow").addFilter(lambda log: "retracing" not in str(log.msg))
    finally:
        gc.freeze()
        gc.enable()
        if hidden:
            del sys.modules["sklearn"]


def _redirect(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
