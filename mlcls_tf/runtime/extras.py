"""Names the extra to install when an optional library is missing."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from types import ModuleType

from tfrecords_tools.base.errors import UserError


@contextlib.contextmanager
def needed(extra: str, by: str = "This command") -> Iterator[None]:
    """Turns a failed import in the block into a `UserError` that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{by} needs {error.name}, which is not installed. In this project's folder, "
            f'run: pip install ".[{extra}]"'
        ) from error


def import_onnx(by: str) -> tuple[ModuleType, ModuleType]:
    """The modules `onnx` and `onnxruntime`, whose telemetry would otherwise open a connection."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needed("onnx", by):
        return importlib.import_module("onnx"), importlib.import_module("onnxruntime")
