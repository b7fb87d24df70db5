"""The trunks, and what is known about each without building it. This needs no TensorFlow.

A trunk is a row here and a module beside this one, which has these functions:

    build(spec, runtime)      The Keras model from images to features.
    pretrained(spec, place)   Its `Pretrained` settings and weights, if the row says it has any.
    blocks(network)           Optional: its layers in the groups that --frozen_blocks counts.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Trunk:
    """The facts of one kind of trunk.

    Attributes:
        module: The module of `encoders` that builds it.
        neck: The kind of neck that reads its features; see `heads.necks`. A trunk with the neck
            `tokens` gives [N, 1 + H * W, D], a summary first, and the others give [N, H, W, D].
        image_size: The default side of its input.
        learning_rate: The default peak rate for training the trunk.
        head_learning_rate: The default peak rate for training the head alone.
        epochs: The default of --epochs. A trunk that has some is of little use frozen.
        pretrained: Whether it starts from pretrained weights.
        built_in: Whether --trunk names it by its key in the table, and not by a location.
        revisions: Its Hugging Face repositories, each with the commit that we tested. A built-in
            trunk downloads the first.
        depths: How many blocks each of those has, where the trunk is divisible.
        weights_flag: The flag that gives a local copy of its weights, if there is one.
        model_types: The values of `model_type` in the Hugging Face models that it reads.
        keras_hub_classes: The KerasHub backbones whose weights it takes over, by `from_backbone`.
        output_strides: The choices of pixels to a cell of the map, if it has a choice.
        any_size: Whether one set of weights takes squares of any side.
        divisible: Whether its module builds it with a spec's `layers` and `tiles`.
        quantizable: Whether it is built of `transformer.Block`s, which have an 8-bit form.
        gains_from_16_bits: Whether 16-bit products make it faster on a CPU.
        outlier_inputs: The ends of the names of the kernels whose inputs are huge in a few tokens.
    """

    module: str
    neck: Literal["tokens", "hidden", "fc6_fc7"] = "tokens"
    image_size: int = 252
    learning_rate: float = 1e-5
    head_learning_rate: float = 1e-3
    epochs: int = 0
    pretrained: bool = True
    built_in: bool = False
    revisions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    depths: Mapping[str, int] = dataclasses.field(default_factory=dict)
    weights_flag: str | None = "--trunk"
    model_types: tuple[str, ...] = ()
    keras_hub_classes: tuple[str, ...] = ()
    output_strides: tuple[int, ...] = ()
    any_size: bool = False
    divisible: bool = False
    quantizable: bool = False
    gains_from_16_bits: bool = True
    outlier_inputs: tuple[str, ...] = ()

    @property
    def gives_tokens(self) -> bool:
        return self.neck == "tokens"


NAMES_MODEL = "google/siglip2-base-patch16-224"  # It reads the class names.
WIDER_MODEL = "facebook/dinov2-base"  # A search may try it in place of the default.
SMALL_NETWORK = "resnet18"  # A search may tune it whole.

TRUNKS = {
    "dinov2": Trunk(
        "dinov2",
        revisions={
            "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            WIDER_MODEL: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        },
        depths={
            "facebook/dinov2-small": 12,
            "facebook/dinov2-base": 12,
            "facebook/dinov2-large": 24,
        },
        model_types=("dinov2", "dinov2_with_registers"),
        keras_hub_classes=("DINOV2Backbone",),
        divisible=True,
        quantizable=True,
    ),
    "siglip": Trunk(
        "siglip",
        image_size=224,
        revisions={NAMES_MODEL: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"},
        model_types=("siglip",),
        quantizable=True,
        outlier_inputs=("fc2/kernel",),
    ),
    "dilated_vgg16": Trunk(
        "dilated_vgg16",
        neck="fc6_fc7",
        image_size=256,
        learning_rate=2e-5,
        head_learning_rate=3e-4,
        built_in=True,
        revisions={"timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"},
        weights_flag="--vgg_weights",
        output_strides=(8, 16),
        any_size=True,
    ),
    SMALL_NETWORK: Trunk(
        "resnet",
        neck="hidden",
        image_size=160,
        learning_rate=4e-4,
        epochs=10,
        built_in=True,
        weights_flag=None,
        revisions={"timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf"},
        any_size=True,
    ),
    "light_cnn": Trunk(
        "light_cnn",
        neck="hidden",
        image_size=96,
        learning_rate=3e-3,
        epochs=30,
        pretrained=False,
        built_in=True,
        output_strides=(8, 16),
        any_size=True,
        gains_from_16_bits=False,
    ),
    "keras_hub": Trunk("keras_hub_trunk"),
}

DEFAULT_TRUNK = "hf://facebook/dinov2-small"
HUB_PREFIX = "hf://"


def kind_named(name: str) -> str:
    """The key of the row that a value of --trunk selects, as far as the name alone tells."""
    for kind, row in TRUNKS.items():
        if name == kind if row.built_in else name in [HUB_PREFIX + each for each in row.revisions]:
            return kind
    return "keras_hub"


def trunk_named(name: str) -> Trunk:
    """The row that a value of --trunk selects, as far as the name alone tells."""
    return TRUNKS[kind_named(name)]


def built_in_names(fits: Callable[[Trunk], object] = lambda _: True) -> str:
    """The names of the built-in trunks that fit a test, for help and errors."""
    *others, last = (name for name, row in TRUNKS.items() if row.built_in and fits(row))
    return f"{', '.join(others)} or {last}" if others else last


def repository_of(name: str) -> str:
    """Where on Hugging Face the weights of a built-in or `hf://` value of --trunk are."""
    row = trunk_named(name)
    return next(iter(row.revisions)) if row.built_in else name.removeprefix(HUB_PREFIX)
