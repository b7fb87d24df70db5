"""LiteRT and ONNX files: converted, run and compared with the SavedModel, and only then written."""

import importlib
from pathlib import Path
from types import ModuleType

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime import extras, quiet
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.serving import graph
from mlcls_tf.serving.comparison import Reference
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError


def write(
    stored: StoredModel,
    point: OperatingPoint,
    to: str,
    path: Path,
    *,
    quantize: bool,
    overwrite: bool,
) -> str:
    """Exports to `litert` or `onnx`. Returns how far the file is from the SavedModel, in words."""
    kind = _import_format(to)
    if path.exists():
        if not path.is_file():
            raise UserError(
                f"--output={path} must be a file, such as {path / 'model'}{kind.SUFFIX}."
            )
        if not overwrite and path.stat().st_size and kind.read_metadata(path) is None:
            raise UserError(
                f"{path} exists, and is not an earlier {to} export. Give another --output, or "
                "pass --overwrite."
            )
    stored.decision(point)  # Names the classes that this point loses, while that can be heard.
    with quiet.silenced():
        reference = Reference.of(stored, point)
        model = stored.load(Runtime(unroll=True), point)
        try:
            data = kind.convert(model, graph.metadata(model, point), quantize)
            deviation = reference.check(kind.load(data), quantize)
        except Exception as error:  # The converters and runtimes have no common type of error.
            cause = (str(error).strip() or repr(error)).splitlines()[0][:400].rstrip(".")
            advice = "Try without --quantize." if quantize else "Use --to=saved_model."
            raise UserError(
                f"The {to} export failed, and nothing was written: {cause}. {advice} "
                "TF_CPP_MIN_LOG_LEVEL=0 shows the converter's log."
            ) from error
    with files.replacing(path) as scratch:
        scratch.write_bytes(data)
    return deviation


def _import_format(to: str) -> ModuleType:
    """The module with `SUFFIX`, `convert`, `load` and `read_metadata`, which needs an extra."""
    with extras.needed(to, by=f"--to={to}"), quiet.silenced():
        if to == "onnx":
            extras.import_onnx(by="--to=onnx")
        return importlib.import_module(f"mlcls_tf.serving.{to}_format")
