"""Tiny model folders with random weights, written without training."""

import functools

import numpy as np
import pytest

from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.model_folder import StoredModel, Validation
from mlcls_tf.model.network import Network
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.records.states import ABSENT, PRESENT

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


def _random_weight(weight, rng):
    values = weight.numpy()
    if "kernel" in weight.name or weight.name == "embeddings":
        spread = np.prod(values.shape[:-1]) ** -0.5
        return rng.standard_normal(values.shape, np.float32) * spread
    return values + rng.uniform(-0.1, 0.1, values.shape)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Returns the folder of a model with a given trunk. Tests share it, and must not change it."""

    @functools.cache
    def make(trunk="light_cnn", annotator=False, exclusive=False, second_view=False):
        architecture = Architecture(
            trunk,
            24 if second_view else 32,
            len(CLASSES),
            output_stride=8,
            preset={"dinov2": DINOV2, "keras_hub": RESNET}.get(trunk, {}),
            exclusive=exclusive,
            annotator_width=8 * annotator,
            max_labels=2,
            second_size=32 * second_view,
            second_mirrored=second_view,
        )
        network, rng = Network(architecture, Runtime()), np.random.default_rng(0)
        for weight in network.named_weights().values():
            weight.assign(_random_weight(weight, rng))
        # Scores in mid-range show differences best, and lose to the annotator's now and then.
        network.top.get_layer("evidence").set_weights([np.full(5, 3.0), np.full(5, -2.0)])
        if annotator:  # Keeps it from stopping at once.
            network.annotator.next.bias.assign([0, 0, 0, 0, 0, -0.5])
        output = "cnn_rnn" if annotator else "cnn"
        decision = Decision(
            np.linspace(0.8, 1.2, 5), np.linspace(1, 2, 5), np.array([0.01, 0.3, 0.5, 0.6, 0.999])
        )
        # From the surest image down, each class's precision is 1, 1/2, 2/3, 1/2.
        history = {
            output: np.repeat([[2.0], [0.0], [-2.0], [-4.0]], 5, axis=1),
            "states": np.repeat([[PRESENT], [ABSENT], [PRESENT], [ABSENT]], 5, axis=1),
        }
        folder = tmp_path_factory.mktemp(trunk)
        validation = Validation("val", "", "val", "")
        model = StoredModel(
            folder, CLASSES, architecture, {output: decision}, output, False, validation, "", ""
        )
        model.write(network, history)
        return folder

    return make
