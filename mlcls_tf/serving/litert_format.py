"""The LiteRT (TensorFlow Lite) file: built-in ops only, with the metadata in its own table."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from mlcls_tf.model.model import Model
from mlcls_tf.serving.comparison import Runner
from mlcls_tf.serving.graph import METADATA_KEY, for_converters

SUFFIX = ".tflite"


def convert(model: Model, metadata: str, quantize: bool) -> bytes:
    """The content of the file."""
    concrete, module = for_converters(model).get_concrete_function(), tf.Module()
    module.weights = list(concrete.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    file: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(converter.convert()))
    entry = schema.MetadataT()
    buffer: Any = schema.BufferT()
    entry.name, entry.buffer = METADATA_KEY, len(file.buffers)
    buffer.data = np.frombuffer(metadata.encode(), np.uint8)
    file.metadata.append(entry)
    file.buffers.append(buffer)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(file))


def load(data: bytes) -> Runner:
    """The file as a function of images, run by LiteRT."""
    runner = Interpreter(model_content=data).get_signature_runner()
    return lambda images: runner(images=images)


def read_metadata(path: Path) -> str | None:
    """The JSON in an export of ours, or None for any other file."""
    data = path.read_bytes()
    if not schema.Model.ModelBufferHasIdentifier(data, 0):
        return None
    try:
        model = schema.Model.GetRootAs(data)
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == METADATA_KEY.encode():
                return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes().decode()
    except (struct.error, TypeError, ValueError):  # A file that is cut short.
        pass
    return None
