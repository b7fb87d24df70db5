"""The second paper's network: a few blocks of convolution and batch-norm, trained from scratch."""

import keras

from mlcls_tf.encoders.layers import image_input, on_padded_batch
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.runtime.precision import Runtime

_FILTERS = (24, 48, 96, 128)


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """Images to [N, H, W, 128]. Batches are never padded, so batch-norm sees real images only."""
    images, x = image_input(spec.image_size)
    for block, filters in enumerate(_FILTERS, start=1):
        name, dtype = f"block{block}", runtime.policy
        conv = keras.layers.Conv2D(
            filters, 3, padding="same", use_bias=False, name=f"{name}_conv", dtype=dtype
        )
        x = on_padded_batch(conv, x, runtime)
        if 2**block <= spec.output_stride:  # Pooling first leaves the rest a quarter of the work.
            pool = keras.layers.MaxPooling2D(2, padding="same", name=f"{name}_pool", dtype=dtype)
            x = on_padded_batch(pool, x, runtime)
        x = keras.layers.BatchNormalization(
            momentum=0.9, synchronized=True, name=f"{name}_norm", dtype=dtype
        )(x)
        x = keras.layers.ReLU(name=f"{name}_relu", dtype=dtype)(x)
    return keras.Model(images, x, name="trunk")
