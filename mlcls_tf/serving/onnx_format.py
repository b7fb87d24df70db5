"""The ONNX file: standard operators only, with the metadata among the model's properties."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx
from google.protobuf.message import DecodeError
from onnxruntime import quantization
from tf2onnx.graph_matcher import GraphMatcher, OpTypePattern

from mlcls_tf.encoders.weights import Variables
from mlcls_tf.model.model import Model
from mlcls_tf.serving.comparison import Runner
from mlcls_tf.serving.graph import METADATA_KEY, for_converters
from tfrecords_tools.base.errors import UserError

SUFFIX = ".onnx"
OPSET = 18
_LARGE = 4096


def convert(model: Model, metadata: str, quantize: bool) -> bytes:
    """The content of the file."""
    # tf2onnx copies a graph's constants dozens of times over. So the encoders' large matrices are
    # inputs while it works, and are put in the file afterwards.
    fed: Variables = {}
    outliers: set[str] = set()
    for encoder in model.encoders:
        for name, weight in encoder.named_weights().items():
            if weight.ndim == 2 and math.prod(weight.shape) >= _LARGE:
                fed[key := f"weight{len(fed)}"] = weight
                outliers |= {key} if name.endswith(encoder.spec.facts.outlier_inputs) else set()
    function = for_converters(model, fed)
    file, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=OPSET, custom_rewriter=[_rewrite_gelu]
    )
    del file.graph.input[1:]
    _round_scales_up(file.graph)
    for name, weight in fed.items():
        file.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), name))
    if quantize:
        _scale_by_token(file.graph, outliers)
        file = _quantized(file)
    for value in (*file.graph.input, *file.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "N"
    file.graph.output.sort(key=lambda value: ["scores", "labels", "maps"].index(value.name))
    onnx.helper.set_model_props(file, {METADATA_KEY: metadata})
    return file.SerializeToString()


def load(data: bytes) -> Runner:
    """The file as a function of images, run by ONNX Runtime."""
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def read_metadata(path: Path) -> str | None:
    """The JSON in an export of ours, or None for any other file."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError:
        return None
    return {entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY)


def _round_scales_up(graph: onnx.GraphProto) -> None:
    """A resized side is its scale times the old one, rounded down: 7 * (18 / 7) would give 17."""
    names = {name for node in graph.node if node.op_type == "Resize" for name in node.input[2:3]}
    for constant in graph.initializer:
        if constant.name in names:
            scales = onnx.numpy_helper.to_array(constant)
            scales = np.where(scales % 1 == 0, scales, np.nextafter(scales, np.float32(np.inf)))
            constant.CopyFrom(onnx.numpy_helper.from_array(scales, constant.name))


def _rewrite_gelu(graph: Any, nodes: list[Any]) -> list[Any]:
    """GELU's `erfc(-x * c)`, which ONNX lacks, to `erf(x / (1 / c)) + 1`, which runtimes fuse."""
    negated = OpTypePattern("Neg", inputs=[OpTypePattern("*")], name="negated")
    scaled = OpTypePattern("Mul", inputs=[negated, OpTypePattern("Const", name="factor")])
    pattern = OpTypePattern("Erfc", name="erfc", inputs=[scaled])

    def constant(value: float) -> str:
        return graph.make_const(
            tf2onnx.utils.make_name("gelu"), np.array(value, np.float32)
        ).output[0]

    for match in list(GraphMatcher(pattern, allow_reorder=True).match_ops(nodes)):
        divisor = constant(1 / match.get_op("factor").get_tensor_value())
        x = graph.make_node("Div", [match.get_op("negated").input[0], divisor]).output[0]
        x = graph.make_node("Add", [graph.make_node("Erf", [x]).output[0], constant(1)]).output[0]
        graph.replace_all_inputs(match.get_op("erfc").output[0], x)
        graph.safe_remove_nodes([match.get_op("erfc")])
    return graph.get_nodes()


def _scale_by_token(graph: onnx.GraphProto, kernels: set[str]) -> None:
    """Divides each token by its largest value before these products, and multiplies it back after.

    ONNX Runtime rounds a whole batch on one scale, so one huge token would round the rest to 0.
    """
    make, nodes = onnx.helper.make_node, []
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in kernels:
            nodes.append(node)
            continue
        x, y = node.input[0], node.output[0]
        node.input[0], node.output[0] = f"{y}/scaled", f"{y}/product"
        nodes += [
            make("Constant", [], [f"{y}/axes"], value_ints=[-1]),
            make("Constant", [], [f"{y}/floor"], value_float=1e-6),
            make("Abs", [x], [f"{y}/sizes"]),
            make("ReduceMax", [f"{y}/sizes", f"{y}/axes"], [f"{y}/peak"]),
            make("Add", [f"{y}/peak", f"{y}/floor"], [f"{y}/scale"]),
            make("Div", [x, f"{y}/scale"], [f"{y}/scaled"]),
            node,
            make("Mul", [f"{y}/product", f"{y}/scale"], [y]),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _quantized(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rounds the trunk's matrix products. ONNX Runtime's 8-bit convolutions are slow and coarse.

    The weights keep 7 of their 8 bits: without VNNI, x86 sums pairs of products in 16 bits, and
    full weights would overflow that silently.
    """
    trunk = [node for node in model.graph.node if node.name.startswith("trunk")]
    names = [node.name for node in trunk if node.op_type == "MatMul"]
    if not names:
        raise UserError("a convolutional trunk can be quantised with --to=litert only")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        quantization.quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=names
        )
        return onnx.load(path)
