"""The first paper's network: VGG16 as DeepLab-LargeFOV dilates it."""

from pathlib import Path

import keras
import numpy as np
import safetensors

from mlcls_tf.encoders.convolution import Conv3x3, direct
from mlcls_tf.encoders.layers import image_input, on_padded_batch
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.runtime.precision import Runtime

_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Filters and convolutions.


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """conv1 to pool5: images to [N, H, W, 512]."""
    images, x = image_input(spec.image_size)
    halvings = {8: 3, 16: 4}[spec.output_stride]
    for block, (filters, convolutions) in enumerate(_BLOCKS, start=1):
        dilation = 16 // spec.output_stride if block == 5 else 1
        for index in range(1, convolutions + 1):
            conv = Conv3x3(filters, dilation, runtime, f"block{block}_conv{index}")
            x = on_padded_batch(conv, x, runtime) if conv.method(x.shape[-1]) is direct else conv(x)
        window, stride = (2, 2) if block <= halvings else (3, 1)
        name = f"block{block}_pool"
        pool = keras.layers.MaxPooling2D(window, stride, "same", name=name, dtype=runtime.policy)
        x = on_padded_batch(pool, x, runtime)
    return keras.Model(images, x, name="trunk")


def pretrained(spec: EncoderSpec, path: Path) -> Pretrained:
    """Reads timm's VGG16 from a safetensors file, and makes fc6 and fc7 from its classifier.

    Each of fc6's 3x3 taps is the sum of the nearest taps of the 7x7 kernel: keeping one of those
    alone, as is usual, starts from a far noisier layer. fc6 and fc7 keep every fourth unit, and
    fc7 is doubled, so that its activations stay near the size that the biases expect.
    """
    with safetensors.safe_open(path, "numpy") as file:

        def read(name: str, every: int = 1) -> tuple[np.ndarray, np.ndarray]:
            kernel = np.transpose(file.get_tensor(f"{name}.weight"), (2, 3, 1, 0))
            return kernel[..., ::every], file.get_tensor(f"{name}.bias")[::every]

        # timm numbers the layers in order: a ReLU follows each convolution, and a pool each block.
        trunk, position = {}, 0
        for block, (_, convolutions) in enumerate(_BLOCKS, start=1):
            for index in range(1, convolutions + 1):
                name = f"block{block}_conv{index}"
                trunk[f"{name}/kernel"], trunk[f"{name}/bias"] = read(f"features.{position}")
                position += 2
            position += 1
        fc6, fc6_bias = read("pre_logits.fc1", 4)
        fc7, fc7_bias = read("pre_logits.fc2", 4)
    for axis in (0, 1):
        fc6 = np.add.reduceat(fc6, [0, 2, 5], axis)
    neck = {"fc6/kernel": fc6, "fc6/bias": fc6_bias, "fc7/kernel": 2 * fc7[:, :, ::4]}
    return Pretrained(spec, trunk, neck | {"fc7/bias": fc7_bias})
