"""The image tower of SigLIP (Zhai et al., 2023) and of SigLIP 2 at a fixed resolution.

As a trunk it gives its tokens. For the class names it gives embeddings that can be compared with a
text's: of the whole image, and of windows of it. A window's embedding is the model's own attention
pool with the attention kept inside the window, so the blocks run only once.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from mlcls_tf.encoders import hub, transformer
from mlcls_tf.encoders.layers import image_input
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.runtime.precision import Runtime

# Each size of window: its side as a share of the image's, and how many are spread along that side.
# The first is the whole image, and the last tiles it.
WINDOWS = ((1.0, 1), (3 / 7, 3), (1 / 7, 7))

Weights = dict[str, np.ndarray]


class AttentionPool(keras.layers.Layer):
    """Tokens [N, T, D] to an embedding [N, W, D] for each of the `windows`, bool [W, T].

    The query is learnt and the same for every image, so it is folded into the keys' weights.
    """

    def __init__(self, settings: Mapping[str, Any], windows: np.ndarray, name: str) -> None:
        super().__init__(name=name)
        self.outside = np.where(windows, 0, -1e4).astype(np.float32)
        depth, dense = settings["hidden_dim"], {"kernel_initializer": "zeros"}
        self.score = keras.layers.Dense(
            settings["num_heads"], use_bias=False, name="score", **dense
        )
        self.value = keras.layers.Dense(depth, name="value", **dense)
        self.mix = keras.layers.Dense(depth, name="mix", **dense)
        self.norm = transformer.Normalise(name="norm")
        self.fc1 = keras.layers.Dense(settings["intermediate_dim"], name="fc1", **dense)
        self.fc2 = keras.layers.Dense(depth, name="fc2", **dense)

    def build(self, input_shape: tuple[int, ...]) -> None:
        for layer in (self.score, self.value, self.mix, self.norm, self.fc1):
            layer.build((None, input_shape[-1]))
        self.fc2.build((None, self.fc1.units))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], len(self.outside), input_shape[2])

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        (_, count, depth), heads = tokens.shape, self.score.units
        x = tf.reshape(tokens, [-1, depth])
        scores = tf.transpose(tf.reshape(self.score(x), [-1, count, 1, heads]), [0, 3, 2, 1])
        values = tf.reshape(self.value(x), [-1, count, heads, depth // heads])
        pooled = tf.nn.softmax(scores + self.outside) @ tf.transpose(values, [0, 2, 1, 3])
        x = self.mix(tf.reshape(tf.transpose(pooled, [0, 2, 1, 3]), [-1, depth]))
        x += self.fc2(tf.nn.gelu(self.fc1(self.norm(x)), approximate=True))
        return tf.reshape(x, [-1, len(self.outside), depth])


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """Images to the whole image's embedding and then the tokens, [N, 1 + H * W, D].

    With the setting `windows`, to the embeddings of the `WINDOWS` instead, by size and then by row.
    """
    settings = spec.settings
    images, x = image_input(spec.image_size, [2 / 255] * 3, [-1.0] * 3)
    x = transformer.patches(spec, runtime)(x)
    windows = window_masks(x.shape[1])
    x = add_blocks(transformer.Tokens(0, name="block1_tokens")(x), settings, runtime)
    name = f"block{settings['num_layers']}_pool"
    if settings.get("windows"):
        return keras.Model(images, AttentionPool(settings, windows, name)(x), name="trunk")
    summary = AttentionPool(settings, windows[:1], name)(x)
    return keras.Model(images, ops.concatenate([summary, x], axis=1), name="trunk")


def window_masks(side: int) -> np.ndarray:
    """bool [W, side * side]: the tokens in each window."""
    masks = []
    for share, count in WINDOWS:
        width = max(round(share * side), 1)
        starts = np.linspace(0, side - width, count).round()[:, None]
        spans = (np.arange(side) >= starts) & (np.arange(side) < starts + width)
        masks += [np.outer(down, across).ravel() for down in spans for across in spans]
    return np.array(masks)


def add_blocks(
    tokens: keras.KerasTensor, settings: Mapping[str, Any], runtime: Runtime
) -> keras.KerasTensor:
    """The blocks and the last LayerNorm, which are alike in both towers."""
    for block in range(1, settings["num_layers"] + 1):
        tokens = transformer.Block(settings, runtime, name=f"block{block}")(tokens)
    return transformer.Normalise(name=f"block{block}_norm")(tokens)


def pretrained(spec: EncoderSpec, folder: Path) -> Pretrained:
    """Reads a model that the transformers library saved."""
    stored = read_tower(folder, "vision")
    settings, weights = read_blocks(folder, "vision", stored, "post_layernorm")
    kernel = stored["embeddings.patch_embedding.weight"].transpose(2, 3, 1, 0)
    settings["patch_size"] = len(kernel)
    side = transformer.grid_side(spec.image_size, len(kernel))
    weights |= {
        "block1_patches/kernel": kernel,
        "block1_patches/bias": stored["embeddings.patch_embedding.bias"],
        "block1_tokens/offsets": transformer.resize_positions(
            stored["embeddings.position_embedding.weight"], side
        ),
    }

    pool, heads = f"block{settings['num_layers']}_pool", settings["num_heads"]
    to_query, to_key, to_value = np.split(stored["head.attention.in_proj_weight"], 3)
    query_bias, _, value_bias = np.split(stored["head.attention.in_proj_bias"], 3)
    query = (to_query @ stored["head.probe"].ravel() + query_bias).reshape(heads, -1)
    score = np.einsum("hw,hwd->dh", query, to_key.reshape(*query.shape, -1))
    weights |= {
        f"{pool}/score/kernel": score * query.shape[1] ** -0.5,
        f"{pool}/value/kernel": to_value.T,
        f"{pool}/value/bias": value_bias,
        **_layer(stored, f"{pool}/mix", "head.attention.out_proj"),
        **_layer(stored, f"{pool}/norm", "head.layernorm"),
        **_layer(stored, f"{pool}/fc1", "head.mlp.fc1"),
        **_layer(stored, f"{pool}/fc2", "head.mlp.fc2"),
    }
    return Pretrained(dataclasses.replace(spec, settings=settings), weights)


def read_tower(folder: Path, tower: str, part: str = "") -> Weights:
    """The weights of the `vision` or `text` tower, or of a part of it, by their names inside it."""
    stored = hub.read_safetensors(folder, f"{tower}_model.{part}")
    return {name.removeprefix(f"{tower}_model."): each for name, each in stored.items()}


def read_blocks(
    folder: Path, tower: str, stored: Weights, last_norm: str
) -> tuple[dict[str, Any], Weights]:
    """The settings and weights for `add_blocks`."""
    config = json.loads((folder / "config.json").read_bytes()).get(f"{tower}_config", {})
    width, depth = stored["encoder.layers.0.mlp.fc1.weight"].shape
    settings = {
        # A config leaves out what equals the transformers library's defaults.
        "num_layers": config.get("num_hidden_layers", 12),
        "num_heads": config.get("num_attention_heads", 12),
        "hidden_dim": depth,
        "intermediate_dim": width,
        "activation": "gelu_tanh",
    }
    weights = _layer(stored, f"block{settings['num_layers']}_norm", last_norm)
    for index in range(settings["num_layers"]):
        block, at = f"block{index + 1}", f"encoder.layers.{index}"
        weights |= {
            f"{block}/gains": np.ones((2, depth), np.float32),
            **_layer(stored, f"{block}/norm1", f"{at}.layer_norm1"),
            **_layer(stored, f"{block}/qkv", *(f"{at}.self_attn.{each}_proj" for each in "qkv")),
            **_layer(stored, f"{block}/mix", f"{at}.self_attn.out_proj"),
            **_layer(stored, f"{block}/norm2", f"{at}.layer_norm2"),
            **_layer(stored, f"{block}/fc1", f"{at}.mlp.fc1"),
            **_layer(stored, f"{block}/fc2", f"{at}.mlp.fc2"),
        }
    return settings, weights


def _layer(stored: Weights, ours: str, *theirs: str) -> Weights:
    """A dense layer's or a LayerNorm's weights under our names. Several are put side by side."""
    first = np.concatenate([stored[f"{name}.weight"] for name in theirs]).T
    second = np.concatenate([stored[f"{name}.bias"] for name in theirs])
    names = ("gamma", "beta") if first.ndim == 1 else ("kernel", "bias")
    return {f"{ours}/{names[0]}": first, f"{ours}/{names[1]}": second}
