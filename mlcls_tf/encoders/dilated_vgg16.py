"""The first paper's network: VGG16 as DeepLab-LargeFOV dilates it."""

from pathlib import Path

import keras
import numpy as np
import safetensors

from mlcls_tf.encoders.convolution import Conv3x3, direct
from mlcls_tf.encoders.layers import ChannelDropout, Projection, image_input, on_padded_batch
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError

HUB_WEIGHTS = "timm/vgg16.tv_in1k"

_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Filters and convolutions.


def build_trunk(architecture: Architecture, runtime: Runtime) -> keras.Model:
    """conv1 to pool5: images to [N, H, W, 512]."""
    images, x = image_input(architecture.image_size)
    halvings = {8: 3, 16: 4}[architecture.output_stride]
    for block, (filters, convolutions) in enumerate(_BLOCKS, start=1):
        dilation = 16 // architecture.output_stride if block == 5 else 1
        for index in range(1, convolutions + 1):
            conv = Conv3x3(filters, dilation, runtime, f"block{block}_conv{index}")
            x = on_padded_batch(conv, x, runtime) if conv.method(x.shape[-1]) is direct else conv(x)
        window, stride = (2, 2) if block <= halvings else (3, 1)
        name = f"block{block}_pool"
        pool = keras.layers.MaxPooling2D(window, stride, "same", name=name, dtype=runtime.policy)
        x = on_padded_batch(pool, x, runtime)
    return keras.Model(images, x, name="trunk")


def neck(x: keras.KerasTensor, architecture: Architecture, runtime: Runtime) -> keras.KerasTensor:
    """fc6 and fc7: features to [N, H, W, 1024]."""
    dilation = 96 // architecture.output_stride
    x = Conv3x3(1024, dilation, runtime, "fc6")(x)
    x = ChannelDropout(architecture.dropout, name="fc6_dropout", dtype=runtime.policy)(x)
    x = Projection(1024, activation="relu", name="fc7", dtype=runtime.policy)(x)
    return ChannelDropout(architecture.dropout, name="fc7_dropout", dtype=runtime.policy)(x)


def load_imagenet(trunk: keras.Model, top: keras.Model, path: Path) -> None:
    """Ports timm's VGG16 from a safetensors file.

    Each of fc6's 3x3 taps is the sum of the nearest taps of the 7x7 kernel: keeping one of those
    alone, as is usual, starts from a far noisier layer. fc6 and fc7 keep every fourth unit, and
    fc7 is doubled, so that its activations stay near the size that the biases expect.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:

            def read(name: str) -> tuple[np.ndarray, np.ndarray]:
                kernel = np.transpose(file.get_tensor(f"{name}.weight"), (2, 3, 1, 0))
                return kernel, file.get_tensor(f"{name}.bias")

            # The source numbers its layers in order, with a ReLU after each convolution.
            position = 0
            for layer in trunk.layers:
                if isinstance(layer, Conv3x3):
                    layer.set_weights(read(f"features.{position}"))
                    position += 2
                position += isinstance(layer, keras.layers.MaxPooling2D)
            kernel, bias = (each[..., ::4] for each in read("pre_logits.fc1"))
            for axis in (0, 1):
                kernel = np.add.reduceat(kernel, [0, 2, 5], axis)
            top.get_layer("fc6").set_weights([kernel, bias])
            kernel, bias = (each[..., ::4] for each in read("pre_logits.fc2"))
            top.get_layer("fc7").set_weights([2 * kernel[:, :, ::4], bias])
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(f"{path} is not the model.safetensors of {HUB_WEIGHTS}: {error}") from error
