"""Real weights against their reference networks, which PyTorch runs."""

import keras
import numpy as np
import pytest
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network

from mlcls_tf.encoders import dilated_vgg16, pretrained
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.training.objectives import freeze_blocks
from tfrecords_tools.base.errors import UserError


def loaded(trunk, size, stride=16):
    try:
        architecture, initialise = pretrained.resolve(Architecture(trunk, size, 2, stride), None)
    except UserError as error:
        if "Cannot download" in str(error):
            pytest.skip(str(error))
        raise
    network = Network(architecture, Runtime(cpu_kernels=True))
    initialise(network)
    return network


def picture(size):
    y, x = np.mgrid[:size, :size]
    channels = [np.sin(x / 5), np.cos(y / 9 + x / 17), np.sign(np.sin(x * y / 300))]
    return (127.5 + 127.5 * np.stack(channels, axis=-1))[None].astype(np.float32)


def torch_input(size):
    torch = pytest.importorskip("torch", reason="the references need the `peer` extra")
    pixels = (picture(size) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def torch_weights(repository):
    import safetensors.torch

    return safetensors.torch.load_file(pretrained.hub_folder(repository, "") / "model.safetensors")


def assert_close(found, expected):
    expected = expected.detach().numpy()
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "facebook/dinov2-base"])
def test_dinov2(name):
    x, network = torch_input(98), loaded(f"hf://{name}", 98)
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModel.from_pretrained(pretrained.hub_folder(name, ""))
    assert_close(network.trunk(picture(98)).numpy(), reference(x).last_hidden_state)


def test_vgg16():
    x, network = torch_input(64), loaded("dilated_vgg16", 64)
    from torch.nn import functional

    weights = torch_weights(dilated_vgg16.HUB_WEIGHTS)
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        kernel, bias = (weights[f"features.{index}.{name}"] for name in ("weight", "bias"))
        x = functional.conv2d(x, kernel, bias, padding=1).relu()
        if index in (2, 7, 14, 21):
            x = functional.max_pool2d(x, 2)
    conv5 = keras.Model(network.trunk.input, network.trunk.get_layer("block5_conv3").output)
    assert_close(conv5(picture(64)).numpy(), x.permute(0, 2, 3, 1))
    embedding = network.scores(network.trunk(picture(64)))["embedding"].numpy()
    assert 0.02 < embedding.mean() < 2, "The decimated fc6 and fc7 neither die nor blow up."


def test_resnet():
    x, network = torch_input(64), loaded("hf://timm/resnet18.a1_in1k", 64)
    from torch.nn import functional

    weights = torch_weights("timm/resnet18.a1_in1k")

    def conv(x, name, norm, stride):
        kernel = weights[f"{name}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(conv(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = conv(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        skip = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (conv(y, f"{block}.conv2", f"{block}.bn2", 1) + skip).relu()
    assert_close(network.trunk(picture(64)).numpy()[:, 1:], x.flatten(2).permute(0, 2, 1))

    freeze_blocks(network, 3)
    assert {weight.path[:6] for weight in network.trunk.trainable_weights} == {"stack3"}


def test_mistakes_are_named(tmp_path, tiny_preset):
    with pytest.raises(UserError, match="--trunk=resnet is not dilated_vgg16, light_cnn or"):
        pretrained.resolve(Architecture("resnet", 32, 2), None)
    with pytest.raises(UserError, match="--image_size=33 is not a multiple"):
        pretrained.resolve(Architecture(str(tiny_preset), 33, 2), None)
    (tmp_path / "vgg.safetensors").write_text("not weights")
    architecture = Architecture("dilated_vgg16", 32, 2)
    _, initialise = pretrained.resolve(architecture, str(tmp_path / "vgg.safetensors"))
    with pytest.raises(UserError, match=r"vgg\.safetensors is not"):
        initialise(Network(architecture, Runtime()))
