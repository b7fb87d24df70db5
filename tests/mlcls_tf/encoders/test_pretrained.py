"""Real weights against their reference networks, which PyTorch runs."""

import keras
import numpy as np
import pytest

from mlcls_tf.encoders import hub, pretrained
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError

# The first six channels of the class token and of the last patch, for `picture(98)`, from the
# transformers library 5.27 on PyTorch 2.13.
DINOV2_SMALL = [
    [-2.2584, 1.9134, -0.8719, -3.0898, -1.0377, 0.6798],
    [-2.4782, 2.044, -0.9821, -3.992, -0.3639, -1.5289],
]


def loaded(trunk, size, **parts):
    try:
        found = pretrained.find(trunk, size, **parts)
    except UserError as error:
        if "Cannot download" in str(error):
            pytest.skip(str(error))
        raise
    return pretrained.first_encoder(found, Runtime(cpu_kernels=True, xla=True))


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

    return safetensors.torch.load_file(hub.hub_folder(repository, "") / "model.safetensors")


def assert_close(found, expected):
    expected = expected.detach().numpy()
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def test_the_default_trunk_gives_its_references_numbers():
    """This needs no PyTorch, so it runs wherever the weights can be had."""
    tokens = loaded("hf://facebook/dinov2-small", 98)(picture(98)).numpy()
    np.testing.assert_allclose(tokens[0, [0, -1], :6], DINOV2_SMALL, atol=1e-3)


@pytest.mark.parametrize("registers", [0, 2])
def test_dinov2_with_swiglu_from_either_library(tmp_path, registers):
    x, transformers = torch_input(32), pytest.importorskip("transformers")
    import keras_hub
    import torch

    kind = "Dinov2WithRegisters" if registers else "Dinov2"
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    extra = {"num_register_tokens": registers} if registers else {}
    config = getattr(transformers, f"{kind}Config")(
        image_size=56, use_swiglu_ffn=True, **sizes, **extra
    )
    torch.manual_seed(0)
    reference = getattr(transformers, f"{kind}Model")(config).eval()
    for weight in reference.parameters():
        torch.nn.init.normal_(weight, 0, 0.3)
    reference.save_pretrained(tmp_path / "hub")
    keras_hub.models.Backbone.from_preset(str(tmp_path / "hub")).save_to_preset(
        str(tmp_path / "keras")
    )
    expected = reference(x).last_hidden_state[:, [0, *range(-16, 0)]]
    for folder in ("hub", "keras"):
        encoder = loaded(str(tmp_path / folder), 32)
        assert encoder.spec.kind == "dinov2"
        assert_close(encoder(picture(32)).numpy(), expected)

    middle = reference.layernorm(reference(x, output_hidden_states=True).hidden_states[1])
    middle = middle[:, [0, *range(-16, 0)]]
    for layers, tokens in {(1,): middle, (1, 2): torch.cat([middle, expected], 2)}.items():
        encoder = loaded(str(tmp_path / "hub"), 32, layers=layers)
        assert encoder.spec.settings["num_layers"] == layers[-1]
        assert_close(encoder(picture(32)).numpy(), tokens)


def test_tiles_give_the_tokens_of_each_part_of_the_image_alone(tiny_preset):
    tiled, plain = loaded(str(tiny_preset), 48, tiles=3), loaded(str(tiny_preset), 16)
    images = np.random.default_rng(0).uniform(0, 255, (2, 48, 48, 3)).astype(np.float32)
    found, summaries = tiled(images).numpy(), []
    for y, x in np.ndindex(3, 3):
        alone = plain(images[:, 16 * y :, 16 * x :][:, :16, :16]).numpy()
        cells = found[:, 1:].reshape(2, 6, 6, -1)[:, 2 * y :, 2 * x :][:, :2, :2]
        np.testing.assert_allclose(cells.reshape(2, 4, -1), alone[:, 1:], atol=1e-4)
        summaries.append(alone[:, 0])
    np.testing.assert_allclose(found[:, 0], np.mean(summaries, axis=0), atol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["facebook/dinov2-small", "facebook/dinov2-base", "facebook/dinov2-with-registers-small"],
)
def test_dinov2(name):
    x, encoder = torch_input(98), loaded(f"hf://{name}", 98)
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModel.from_pretrained(hub.hub_folder(name, ""))
    assert_close(
        encoder.trunk(picture(98)).numpy(), reference(x).last_hidden_state[:, [0, *range(-49, 0)]]
    )


def test_vgg16():
    x, encoder = torch_input(64), loaded("dilated_vgg16", 64)
    from torch.nn import functional

    weights = torch_weights("timm/vgg16.tv_in1k")
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        kernel, bias = (weights[f"features.{index}.{name}"] for name in ("weight", "bias"))
        x = functional.conv2d(x, kernel, bias, padding=1).relu()
        if index in (2, 7, 14, 21):
            x = functional.max_pool2d(x, 2)
    conv5 = keras.Model(encoder.trunk.input, encoder.trunk.get_layer("block5_conv3").output)
    assert_close(conv5(picture(64)).numpy(), x.permute(0, 2, 3, 1))
    embedding = Head(HeadSpec(2), [encoder])([encoder(picture(64))])["embedding"].numpy()
    assert 0.02 < embedding.mean() < 2, "The decimated fc6 and fc7 neither die nor blow up."


def test_resnet():
    x, encoder = torch_input(64), loaded("hf://timm/resnet18.a1_in1k", 64)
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
        if block == "layer3.1":
            assert_close(loaded("resnet18", 64)(picture(64)).numpy(), x.permute(0, 2, 3, 1))
    assert_close(encoder.trunk(picture(64)).numpy()[:, 1:], x.flatten(2).permute(0, 2, 1))

    encoder.freeze_blocks(3)
    assert {weight.path[:6] for weight in encoder.trunk.trainable_weights} == {"stack3"}


def test_mistakes_are_named(tmp_path, tiny_preset):
    with pytest.raises(
        UserError, match="--trunk=resnet is not dilated_vgg16, resnet18 or light_cnn"
    ):
        pretrained.find("resnet", 32)
    with pytest.raises(UserError, match="--image_size=33 is not a multiple"):
        pretrained.find(str(tiny_preset), 33)
    with pytest.raises(UserError, match=r"patches, times --tiles=3\. Try 24"):
        pretrained.find(str(tiny_preset), 32, tiles=3)
    with pytest.raises(UserError, match="--layers names block 2, but this trunk has only 1"):
        pretrained.find(str(tiny_preset), 32, layers=(1, 2))
    with pytest.raises(UserError, match="apply to DINOv2 only"):
        pretrained.find("light_cnn", 32, tiles=2)
    (tmp_path / "vgg.safetensors").write_text("not weights")
    with pytest.raises(UserError, match=r"vgg\.safetensors does not hold the weights"):
        pretrained.find("dilated_vgg16", 32, weights_file=str(tmp_path / "vgg.safetensors"))
