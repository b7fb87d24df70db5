"""Tiny models with random weights, one for each row of the table of trunks."""

import numpy as np

from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import build_encoders
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.model import Model
from mlcls_tf.runtime.precision import Runtime

CLASSES = ("<b>", "=1+1", "a/b", "image", "café")
DINOV2 = {
    "patch_size": 8,
    "num_layers": 2,
    "hidden_dim": 64,
    "num_heads": 2,
    "intermediate_dim": 128,
}
RESNET = {
    "class_name": "ResNetBackbone",
    "config": {
        "input_conv_filters": [64],
        "input_conv_kernel_sizes": [3],
        "stackwise_num_filters": [64, 16],
        "stackwise_num_blocks": [1, 1],
        "stackwise_num_strides": [1, 2],
        "block_type": "basic_block",
        "image_shape": [32, 32, 3],
    },
    "scale": [1 / 64] * 3,
    "offset": [-2.0] * 3,
}
VIT = {
    "class_name": "ViTBackbone",
    "config": {
        "image_shape": [32, 32, 3],
        "patch_size": 8,
        "num_layers": 2,
        "num_heads": 2,
        "hidden_dim": 16,
        "mlp_dim": 32,
    },
    "scale": [1 / 64] * 3,
    "offset": [-2.0] * 3,
}
SPECS = {
    "light_cnn": EncoderSpec("light_cnn", 32, output_stride=8),
    "dilated_vgg16": EncoderSpec("dilated_vgg16", 32, output_stride=8),
    "resnet18": EncoderSpec("resnet18", 32),
    "dinov2": EncoderSpec("dinov2", 32, settings=DINOV2),
    "dinov2_gated": EncoderSpec(
        "dinov2",
        32,
        settings=DINOV2 | {"registers": 2, "activation": "swiglu"},
        layers=(1, 2),
        tiles=2,
    ),
    "siglip": EncoderSpec("siglip", 32, settings=DINOV2 | {"activation": "gelu_tanh"}),
    "keras_hub": EncoderSpec("keras_hub", 32, settings=RESNET),
    "keras_hub_vit": EncoderSpec("keras_hub", 32, settings=VIT),
}
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3)).astype(np.float32)


def build(specs, runtime=None, like=None, **head):
    """A model of five classes, with random weights or those of the model `like`."""
    encoders = build_encoders(specs, runtime or Runtime())
    model = Model(CLASSES, encoders, Head(HeadSpec(5, **head), encoders), Decision.plain(5))
    if like:
        weights.assign(model.named_weights(), weights.values_of(like.named_weights()))
        return model
    rng = np.random.default_rng(0)
    for weight in model.named_weights().values():
        weight.assign(_random_weight(weight, rng))
    # Scores in mid-range show differences best, and lose to the annotator's now and then.
    model.head.top.get_layer("evidence").set_weights([np.full(5, 3.0), np.full(5, -2.0)])
    return model


def _random_weight(weight, rng):
    values = weight.numpy()
    if "kernel" in weight.name or weight.name == "embeddings":
        spread = np.prod(values.shape[:-1]) ** -0.5
        return rng.standard_normal(values.shape, np.float32) * spread
    if weight.name in ("offsets", "class_token"):
        values = np.zeros_like(values)
    return values + rng.uniform(-0.1, 0.1, values.shape)
