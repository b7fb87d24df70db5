"""What the library leaves alone in its caller's process, and what the binaries set up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).parents[2] / "format_v1"
OUR_VARIABLES = ("KERAS_BACKEND", "TF_ENABLE_ONEDNN_OPTS", "TF_FORCE_GPU_ALLOW_GROWTH")


def output_of(script, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in OUR_VARIABLES}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_loading_and_predicting_change_nothing_in_the_process():
    script = f"""
import ctypes, gc, logging, os, signal, sys, numpy, keras, tensorflow as tf

def malloc_maps_large_blocks():
    libc = ctypes.CDLL(None)
    libc.sbrk.restype = ctypes.c_void_p
    return sys.platform == "linux" and numpy.empty(2**28, "u1").ctypes.data > libc.sbrk(0)

def state():
    return {{
        "environment": dict(os.environ),
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "log filters": list(logging.getLogger("tensorflow").filters),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "malloc": malloc_maps_large_blocks(),
        "policy": keras.config.dtype_policy().name,
        "tf32": tf.config.experimental.tensor_float_32_execution_enabled(),
    }}

before = state()
import mlcls_tf
mlcls_tf.load({str(MODEL)!r}).predict(numpy.zeros((8, 8, 3), "u1"))
print([name for name, value in state().items() if value != before[name]])
"""
    assert output_of(script) == "[]"


@pytest.mark.parametrize(
    ("variable", "stored", "named"),
    [
        ("torch", "tensorflow", "torch"),
        ("tensorflw", "tensorflow", "tensorflw"),
        ("", "jax", "jax"),
    ],
)
def test_another_keras_backend_is_named(tmp_path, variable, stored, named):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": stored}))
    script = """
import mlcls_tf
try:
    mlcls_tf.load("a_model")
except mlcls_tf.UserError as error:
    print(error)
"""
    message = output_of(script, KERAS_BACKEND=variable, KERAS_HOME=str(tmp_path))
    assert f"run on {named}," in message and "KERAS_BACKEND=tensorflow" in message


def test_a_binary_chooses_tensorflow_and_lets_gpu_memory_grow():
    script = """
from mlcls_tf.runtime import quiet
quiet.import_tensorflow()
import keras, os
print(keras.config.backend(), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""
    assert output_of(script, KERAS_BACKEND="jax") == "tensorflow true"
