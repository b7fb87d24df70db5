"""Keeps libraries' chatter off the terminal, so that a user's mistake gives one message."""

import contextlib
import gc
import importlib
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
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        _redirect(dict.fromkeys(originals, sink))
        yield
    finally:
        _redirect(originals)
        for descriptor in (sink, *originals.values()):
            os.close(descriptor)


def import_tensorflow() -> None:
    """For the binaries: without the notices that ignore TensorFlow's log level, and sooner.

    Keras imports scikit-learn, if it can, for wrappers that are not used here. So it is hidden from
    Keras, and can still be imported afterwards. The modules' objects are never garbage, so the
    collector is kept from walking them, now and at exit.
    """
    if "tensorflow" in sys.modules:
        return
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves oneDNN off on processors with AVX2 alone, where it is the faster too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    gc.disable()
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        with silenced():
            if not importlib.import_module("tensorflow").config.list_physical_devices("GPU"):
                allocator.keep_freed_memory()
            importlib.import_module("keras")
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
            # It takes each pass that is traced once for one function that is traced again.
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
