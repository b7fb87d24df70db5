"""DINOv2 (Oquab et al., 2023), with or without registers, from Hugging Face or a KerasHub preset.

KerasHub's own layers are not used, for three reasons. They resize the position embeddings unlike
the reference; under mixed precision they keep the residual stream in 16 bits, which moves scores;
and importing KerasHub would add seconds to every command.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from mlcls_tf.encoders import hub, tiles, transformer
from mlcls_tf.encoders.layers import image_input
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.encoders.weights import named_weights, values_of
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError

_SIZES = ("patch_size", "num_layers", "hidden_dim", "num_heads", "intermediate_dim")


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """Images to the tokens [N, 1 + H * W, D] of the spec's layers, without the registers.

    Every layer that is read goes through the last LayerNorm, as in the reference code.
    """
    settings, registers = spec.settings, spec.settings.get("registers", 0)
    images, x = image_input(spec.image_size)
    x = transformer.patches(spec, runtime)(x)
    x = transformer.Tokens(1 + registers, name="block1_tokens")(tiles.cut(x, spec.tiles))
    last, read = settings["num_layers"], []
    norm = transformer.Normalise(name=f"block{last}_norm")
    for block in range(1, last + 1):
        x = transformer.Block(settings, runtime, name=f"block{block}")(x)
        if block in (*spec.layers, last):
            read.append(x)
    x = norm(x) if len(read) == 1 else ops.concatenate([norm(each) for each in read], axis=2)
    if registers:
        x = ops.concatenate([x[:, :1], x[:, 1 + registers :]], axis=1)
    return keras.Model(images, tiles.joined(x, spec.tiles), name="trunk")


def pretrained(spec: EncoderSpec, folder: Path) -> Pretrained:
    """Reads a model that the transformers library saved."""
    config = json.loads((folder / "config.json").read_bytes())
    stored = hub.read_safetensors(folder)
    # A model with a classifier on top keeps the trunk's weights under its type.
    stored = {name.removeprefix(f"{config['model_type']}."): each for name, each in stored.items()}
    is_gated = config.get("use_swiglu_ffn", False)
    fc1, fc2 = ("weights_in", "weights_out") if is_gated else ("fc1", "fc2")

    def pair(*names: str) -> list[np.ndarray]:
        """A layer's kernel and bias, with several layers side by side."""
        parts = [(stored[f"{name}.weight"].T, stored[f"{name}.bias"]) for name in names]
        return [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]

    blocks = [
        {
            "norm1": pair(f"{at}.norm1"),
            "qkv": pair(*(f"{at}.attention.attention.{n}" for n in ("query", "key", "value"))),
            "mix": pair(f"{at}.attention.output.dense"),
            "norm2": pair(f"{at}.norm2"),
            "fc1": pair(f"{at}.mlp.{fc1}"),
            "fc2": pair(f"{at}.mlp.{fc2}"),
            "gains": [stored[f"{at}.layer_scale{n}.lambda1"] for n in (1, 2)],
        }
        for at in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"]))
    ]
    kernel, bias = pair("embeddings.patch_embeddings.projection")
    embeddings = {name.removeprefix("embeddings."): each for name, each in stored.items()}
    return _assemble(
        spec,
        config["num_attention_heads"],
        config["model_type"] == "dinov2_with_registers",
        embeddings,
        [kernel.swapaxes(0, 1), bias],
        blocks,
        pair("layernorm"),
    )


def from_backbone(spec: EncoderSpec, backbone: Any) -> Pretrained:
    """Takes the weights of a KerasHub `DINOV2Backbone`."""
    depth, blocks = backbone.hidden_dim, []
    for layer in backbone.encoder.layers:
        attention, mlp = layer.attention.attention, layer.mlp.get_weights()
        parts = (attention.query_dense, attention.key_dense, attention.value_dense)
        kernel, bias = attention.output_dense.get_weights()
        blocks.append(
            {
                "norm1": layer.norm1.get_weights(),
                "qkv": [
                    np.hstack([part.kernel.numpy().reshape(depth, -1) for part in parts]),
                    np.hstack([part.bias.numpy().ravel() for part in parts]),
                ],
                "mix": [kernel.reshape(depth, depth), bias],
                "norm2": layer.norm2.get_weights(),
                "fc1": mlp[:2],
                "fc2": mlp[2:],
                "gains": layer.layer_scale1.get_weights() + layer.layer_scale2.get_weights(),
            }
        )
    return _assemble(
        spec,
        backbone.num_heads,
        backbone.antialias_in_interpolation,
        values_of(named_weights(backbone.embeddings)),
        backbone.embeddings.patch_embeddings.projection.get_weights(),
        blocks,
        backbone.layernorm.get_weights(),
    )


def _assemble(
    spec: EncoderSpec,
    heads: int,
    antialias: bool,
    embeddings: dict[str, np.ndarray],
    patches: list[np.ndarray],
    blocks: list[dict[str, list[np.ndarray]]],
    norm: list[np.ndarray],
) -> Pretrained:
    """Names the weights, fits the positions to the image's size and reads off the settings."""
    if (last := max(spec.layers, default=len(blocks))) > len(blocks):
        raise UserError(f"--layers names block {last}, but this trunk has only {len(blocks)}.")
    blocks = blocks[:last]
    patch, _, _, depth = patches[0].shape
    positions, side = (
        embeddings["position_embeddings"][0],
        transformer.grid_side(spec.image_size, patch, spec.tiles),
    )
    registers = embeddings.get("register_tokens", np.zeros((1, 0, depth), np.float32))[0]
    grid = transformer.resize_positions(positions[1:], side, antialias)
    offsets = np.vstack([positions[:1] + embeddings["cls_token"][0], registers, grid])

    weights = {"block1_tokens/offsets": offsets}
    pairs = {"block1_patches": patches, f"block{len(blocks)}_norm": norm}
    for number, block in enumerate(blocks, start=1):
        weights[f"block{number}/gains"] = np.stack(block["gains"])
        pairs |= {f"block{number}/{name}": pair for name, pair in block.items() if name != "gains"}
    for layer, (first, second) in pairs.items():
        names = ("gamma", "beta") if first.ndim == 1 else ("kernel", "bias")
        weights |= {f"{layer}/{names[0]}": first, f"{layer}/{names[1]}": second}

    width = len(weights["block1/fc2/kernel"])
    settings: dict[str, Any] = dict(
        zip(_SIZES, (patch, len(blocks), depth, heads, width), strict=True)
    )
    if len(registers):
        settings["registers"] = len(registers)
    if len(weights["block1/fc1/bias"]) == 2 * width:
        settings["activation"] = "swiglu"
    return Pretrained(dataclasses.replace(spec, settings=settings), weights)
