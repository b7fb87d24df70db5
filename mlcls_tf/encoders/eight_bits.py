"""A transformer block whose dense layers multiply 8-bit integers, run by ONNX Runtime on the CPU.

TensorFlow has no quick 8-bit product, so the graph here restates `transformer._block`, and a test
holds the two together.
"""

import os
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from mlcls_tf.runtime import extras

# Without VNNI, x86 sums pairs of products in 16 bits, which weights of 8 bits would overflow.
_LARGEST_WEIGHT = 63
_AT_ONCE = 8  # The images in a batch. Further cores share the work of each image.

# ONNX Runtime rounds a whole matrix on one scale, so each token is first divided by its range.
_DENSE = """
    {y}_high = ReduceMax({x}, last_axis)
    {y}_low = ReduceMin({x}, last_axis)
    {y}_top = Max({y}_high, tiny)
    {y}_bottom = Min({y}_low, zero)
    {y}_range = Sub({y}_top, {y}_bottom)
    {y}_input = Div({x}, {y}_range)
    {y}_product = com.microsoft.DynamicQuantizeMatMul({y}_input, {y}_integers, {y}_steps)
    {y}_scaled = Mul({y}_product, {y}_range)
    {y} = Add({y}_scaled, {y}_bias)
"""
_ACTIVATIONS = {
    "gelu": "hidden = Gelu(fc1)",
    "gelu_tanh": "hidden = com.microsoft.FastGelu(fc1)",
    "swiglu": """
        gate, values = Split<axis=-1, num_outputs=2>(fc1)
        opening = Sigmoid(gate)
        gated = Mul(gate, opening)
        hidden = Mul(gated, values)
    """,
}
_HEADER = '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>'
_PRODUCT = "product (float[T, I] tokens) => (float[T, O] result) {result = MatMul(tokens, kernel)}"
_BLOCK = """
block (float[1, T, {depth}] tokens) => (float[1, T, {depth}] result) {{
    last_axis = Constant<value_ints=[-1]>()
    tiny = Constant<value_float=1e-6>()
    zero = Constant<value_float=0.0>()
    norm1 = LayerNormalization<epsilon={epsilon}>(tokens, norm1_gamma, norm1_beta)
    {qkv}
    query, key, value = Split<axis=-1, num_outputs=3>(qkv)
    attended = com.microsoft.MultiHeadAttention<num_heads={heads}>(query, key, value)
    {mix}
    middle = Add(tokens, mix)
    norm2 = LayerNormalization<epsilon={epsilon}>(middle, norm2_gamma, norm2_beta)
    {fc1}
    {activation}
    {fc2}
    result = Add(middle, fc2)
}}
"""
_INPUTS = {"qkv": "norm1", "mix": "attended", "fc1": "norm2", "fc2": "hidden"}


def quantized(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A kernel [I, O] as int8 [I, O] and a step [O] for each column. Their product is near it."""
    steps = (np.abs(kernel).max(axis=0) / _LARGEST_WEIGHT).clip(min=1e-30)
    return np.rint(kernel / steps).astype(np.int8), steps


def image_by_image(function: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> tf.Tensor:
    """Calls a function of a batch on each image apart, on several cores at once.

    An image's activations then stay in its core's cache. And no sum depends on the batch, whose
    last digit the rounding to 8 bits would magnify.
    """
    # `tf.map_fn` opens a variable scope in which the blocks could not read their weights.
    _, results = tf.while_loop(
        lambda at, _: at < tf.shape(images)[0],
        lambda at, results: (at + 1, results.write(at, function(images[at][None])[0])),
        (0, tf.TensorArray(tf.float32, tf.shape(images)[0])),
        parallel_iterations=_AT_ONCE,
    )
    return results.stack()


def block(
    weights: Sequence[Sequence[np.ndarray]],
    gains: np.ndarray,
    heads: int,
    activation: str,
    epsilon: float,
) -> Callable[[np.ndarray], np.ndarray]:
    """The function of float32 tokens [N, T, D], from the arguments of `transformer._block`."""
    norm1, qkv, mix, norm2, fc1, fc2 = weights
    values: dict[str, np.ndarray] = {}
    for name, (gamma, beta) in {"norm1": norm1, "norm2": norm2}.items():
        values |= {f"{name}_gamma": gamma, f"{name}_beta": beta}
    gain_of = {"mix": gains[0], "fc2": gains[1]}
    for name, (kernel, bias) in zip(_INPUTS, (qkv, mix, fc1, fc2), strict=True):
        (integers, steps), gain = quantized(kernel), gain_of.get(name, 1)
        values[f"{name}_integers"] = integers
        values |= {f"{name}_steps": steps * gain, f"{name}_bias": bias * gain}

    dense = {y: _DENSE.format(x=x, y=y) for y, x in _INPUTS.items()}
    sizes = {"depth": gains.shape[1], "heads": heads, "epsilon": epsilon}
    run = _session(_BLOCK.format(activation=_ACTIVATIONS[activation], **dense, **sizes), values)
    return lambda tokens: np.concatenate([run(each[None]) for each in tokens])


def float_product(kernel: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function that multiplies float32 rows [T, I] by a kernel [I, O]."""
    return _session(_PRODUCT, {"kernel": kernel})


def _session(graph: str, values: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """The function of `tokens` that a graph in ONNX's text format computes with these weights."""
    onnx, onnxruntime = extras.import_onnx(by="A model that was trained with --quantize")
    model = onnx.parser.parse_model(_HEADER + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in values.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max((os.cpu_count() or 1) // _AT_ONCE, 1)
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = False  # Each block would keep memory of its own.
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda tokens: session.run(None, {"tokens": tokens})[0]
