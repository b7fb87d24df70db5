"""How a head is shaped and trained. These are flags of `train` too, so this needs no TensorFlow."""

import dataclasses
import functools
import math
from typing import Self

from mlcls_tf.encoders.table import Trunk
from tfrecords_tools.base.cli import flag
from tfrecords_tools.base.errors import UserError

_head = functools.partial(flag, group="The head")
_length = functools.partial(flag, group="What trains, and for how long")
_loss = functools.partial(flag, group="The loss")
_optimizer = functools.partial(flag, group="The optimizer and augmentation")
_annotator = functools.partial(flag, group="The LSTM annotator")

_RANGES = {
    "batch_size": (1, 65_536),
    "annotator_width": (1, 8192),
    "dropout": (0, 0.99),
    "min_crop": (0.05, 1),
    "positive_weight": (0, 1),
    "seed": (0, 2**20),
    **dict.fromkeys(["head_epochs", "epochs", "annotator_epochs", "frozen_blocks"], (0, 10**6)),
    **dict.fromkeys(["map_size", "cls_lambda", "weight_decay"], (0, 10**6)),
    **dict.fromkeys(["head_learning_rate", "learning_rate"], (1e-12, 1e30)),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings of `fit`. `resolved` fills in those that depend on the trunk and the data."""

    head_epochs: int | None = _length(
        None, "Epochs of the head alone, on cached features. Default: by the number of images."
    )
    epochs: int | None = _length(
        None, "Epochs of the trunk and head together. Default: by trunk, and mostly 0."
    )
    frozen_blocks: int = _length(0, "How many of the trunk's first blocks --epochs leaves alone.")

    context: bool = _head(
        False, "Let the head read the trunk's summary token too: for tags of whole scenes."
    )
    map_size: int = _head(0, "Average the trunk's tokens down to this many a side; 0 keeps them.")
    dropout: float = _head(0.3, "The dropout rate in the head and the annotator.")

    positive_weight: float = _loss(
        0.0,
        "Makes rare tags count for more: a class's positives are weighted by its negatives over "
        "its positives, to this power.",
    )
    class_loss: str = _loss(
        "sigmoid",
        "The loss on the tags, the first paper's L_cls.",
        choices=("sigmoid", "softmax", "euclidean", "asymmetric"),
    )
    act_loss: str | None = _loss(
        None,
        "The loss between the maps and the boxes, the first paper's L_act. peak is rms and terms "
        "that put each map's peak in a box. Default: by trunk.",
        choices=("peak", "rms", "norm", "none"),
    )
    cls_lambda: float = _loss(3.0, "The weight of the loss on the tags, beside that on the maps.")

    batch_size: int = _optimizer(32, "Images in a step, over all devices.")
    optimizer: str = _optimizer(
        "adamw", "sgd has momentum 0.9 and coupled decay, as in Caffe.", choices=("adamw", "sgd")
    )
    head_learning_rate: float | None = _optimizer(
        None, "The peak learning rate of --head_epochs. Default: by trunk."
    )
    learning_rate: float | None = _optimizer(
        None,
        "The peak learning rate of --epochs. Above a pretrained trunk, the class layer gets ten "
        "times as much. Default: by trunk.",
    )
    weight_decay: float = _optimizer(0.05, "The weight decay of kernels.")
    flips: bool = _optimizer(
        True, "Mirror images at random. Turn it off for classes such as left and right."
    )
    turns: bool = _optimizer(
        False, "Give the crops of --epochs random quarter turns: for images that have no up."
    )
    cached_flips: bool = _optimizer(
        False, "Mirror images in --head_epochs too, at twice the time and disk for features."
    )
    min_crop: float = _optimizer(0.5, "The least share of an image's area in a crop of --epochs.")
    seed: int = _optimizer(0, "Seeds the first weights, the order of images, crops and dropout.")

    annotator_epochs: int = _annotator(0, "Epochs of the second paper's annotator; 0 for none.")
    annotator_width: int = _annotator(256, "The width of its LSTM and embeddings.")
    fusion: str = _annotator(
        "auto",
        "Ship the fused CNN-RNN scores always, or only if they beat the CNN's in validation.",
        choices=("auto", "always"),
    )

    def __post_init__(self) -> None:
        check_ranges(self, _RANGES)
        if self.cached_flips and not self.flips:
            raise UserError("--cached_flips contradicts --noflips.")

    def resolved(self, trunk: Trunk, images: int) -> Self:
        """With every default filled in, for a trunk and a training split of so many images."""
        # A small set needs some hundreds of steps, and a large one gains little from a third epoch.
        enough = math.ceil(250 / math.ceil(max(images, 1) / self.batch_size))
        head_epochs = min(max(enough, 3 if images < 20_000 else 2), 60)
        skips_head = not trunk.pretrained or (trunk.epochs and self.epochs != 0)
        defaults: dict = {
            "learning_rate": trunk.learning_rate,
            "head_learning_rate": trunk.head_learning_rate,
            "act_loss": "peak" if trunk.gives_tokens else "rms",
            "head_epochs": 0 if skips_head else head_epochs,
            "epochs": trunk.epochs,
        }
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)


def check_ranges(options: object, ranges: dict) -> None:
    """Refuses a flag that is set, and is not from the low to the high end that `ranges` gives."""
    for name, (low, high) in ranges.items():
        value = getattr(options, name)
        if value is not None and not low <= value <= high:
            raise UserError(f"--{name}={value} must be from {low:,} to {high:,}.")
