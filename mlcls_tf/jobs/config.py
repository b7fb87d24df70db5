"""The flags of every binary, as frozen dataclasses. Importing this does not import TensorFlow."""

import dataclasses
import math
from pathlib import Path

from tfrecords_tools.base import files
from tfrecords_tools.base.cli import flag, path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.options import SourceOptions

SCRATCH_TRUNK, VGG_TRUNK = "light_cnn", "dilated_vgg16"

# What the flags that default to "by trunk" come to. The last row is for every preset.
_BY_TRUNK = {
    SCRATCH_TRUNK: {"image_size": 96, "learning_rate": 3e-3, "head_learning_rate": 1e-3},
    VGG_TRUNK: {"image_size": 256, "learning_rate": 2e-5, "head_learning_rate": 3e-4},
    "": {"image_size": 252, "learning_rate": 1e-5, "head_learning_rate": 1e-3},
}


@dataclasses.dataclass(frozen=True)
class RunOptions(SourceOptions):
    """What train and evaluate share."""

    model_dir: str | None = flag(
        None, "The model's folder. Training defaults to runs/NAME, after the flagfile or source."
    )
    cache_dir: str | None = flag(None, "The feature cache. Default: in the user's cache folder.")

    @property
    def cache_path(self) -> Path:
        return path_of(self.cache_dir) if self.cache_dir else files.user_cache() / "features"


@dataclasses.dataclass(frozen=True)
class TrainConfig(RunOptions):
    """A training run. `resolved` fills in what depends on the trunk and the data."""

    train_split: str = flag("train", "The split to train on, or a sum such as train+val.")
    val_split: str | None = flag(
        None,
        "The split that fits thresholds. Default: val, unless trained on; else see --folds.",
    )
    eval_split: str | None = flag(
        None, "Scored at the end. Default: test if it has labels, else val, the validation data."
    )
    folds: int | None = flag(
        None,
        "Without a validation split: score out of this many folds, or with 0 hold out a tenth. "
        "Default: folds where only a preset's head trains, on at most 10,000 images.",
    )

    trunk: str = flag(
        "hf://facebook/dinov2-small", "dilated_vgg16, light_cnn or a KerasHub preset."
    )
    vgg_weights: str | None = flag(
        None, "A local model.safetensors of timm/vgg16.tv_in1k. Default: download it."
    )
    image_size: int | None = flag(None, "The side of the square input. Default: by trunk.")
    second_size: int = flag(
        0,
        "Score each image at this side too, mirrored unless --noflips, and take the mean: slower, "
        "and better on small objects. For dilated_vgg16 and light_cnn; up to twice --image_size.",
    )
    output_stride: int = flag(16, "Pixels to a map cell, 8 or 16, for dilated_vgg16 and light_cnn.")
    map_size: int = flag(0, "Average a preset's grid down to this many cells a side; 0 keeps it.")
    context: bool = flag(
        False, "Give a preset's neck the class token too: for tags of whole scenes, not objects."
    )
    dropout: float = flag(0.3, "The dropout rate in the neck and the annotator.")

    head_epochs: int | None = flag(
        None, "Epochs of the neck and head on cached features. Default: by the number of images."
    )
    epochs: int | None = flag(None, "Epochs of the whole network. Default: 0, or 30 for light_cnn.")
    frozen_blocks: int = flag(0, "How many of the trunk's first blocks --epochs leaves alone.")
    annotator_epochs: int = flag(0, "Epochs of the LSTM annotator; 0 for none.")
    annotator_width: int = flag(256, "The width of the annotator's LSTM and embeddings.")
    fusion: str = flag(
        "auto",
        "Ship CNN-RNN scores always, or only if they beat the CNN's on the validation data.",
        choices=("auto", "always"),
    )

    class_loss: str = flag(
        "sigmoid", "L_cls.", choices=("sigmoid", "softmax", "euclidean", "asymmetric")
    )
    act_loss: str = flag(
        "rms", "L_act, used where there are boxes.", choices=("rms", "norm", "none")
    )
    cls_lambda: float = flag(3.0, "The lambda of L_act + lambda * L_cls.")
    positive_weight: float = flag(
        0.0, "Weights a class's positives by negatives / positives to this power, for rare tags."
    )

    batch_size: int = flag(32, "Images in a step, over all replicas.")
    optimizer: str = flag(
        "adamw", "sgd has momentum 0.9 and coupled decay, as in Caffe.", choices=("adamw", "sgd")
    )
    head_learning_rate: float | None = flag(None, "The head stage's peak rate. Default: by trunk.")
    learning_rate: float | None = flag(
        None,
        "The peak rate of --epochs; a pretrained trunk's head gets 10 times it. Default: by trunk.",
    )
    weight_decay: float = flag(0.05, "The decay of kernels.")
    flips: bool = flag(
        True, "Mirror images at random. Turn off for classes such as left and right."
    )
    cached_flips: bool = flag(False, "Cache mirrored images too, at twice the time and disk.")
    min_crop: float = flag(0.5, "The least share of an image's area in a crop of --epochs.")
    seed: int = flag(0, "Seeds the first weights, the order of images, augmentation and dropout.")

    precision: str = flag(
        "auto",
        "The arithmetic of the trunk and neck.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    checkpoint_seconds: float = flag(60.0, "The time between checkpoints.")
    init_from: str | None = flag(None, "A model folder to start from; classes are matched by name.")
    overwrite: bool = flag(False, "Replace a run in --model_dir that has other flags or data.")
    profile: bool = flag(False, "Trace a few steps of each stage for TensorBoard's profile tab.")

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise UserError(f"--{name}={value} must be from {low:,} to {high:,}.")
        self._check_trunk()
        self._check_stages()
        if self.cached_flips and not self.flips:
            raise UserError("--cached_flips contradicts --noflips.")
        if "test" in split_names(self.val_split):
            raise UserError("--val_split=test is refused: nothing may be fitted on a test split.")

    def _check_trunk(self) -> None:
        is_preset = self.trunk not in (SCRATCH_TRUNK, VGG_TRUNK)
        if self.output_stride not in (8, 16):
            raise UserError(f"--output_stride={self.output_stride} must be 8 or 16.")
        if is_preset and (self.output_stride != 16 or self.second_size):
            raise UserError("--output_stride and --second_size do not apply to a preset.")
        size, second = self.image_size, self.second_size
        if size and second and not size <= second <= 2 * size:
            raise UserError(f"--second_size={second} must be from --image_size={size} to twice it.")
        if (self.map_size or self.context) and not is_preset:
            raise UserError("--map_size and --context apply to presets only.")
        if self.vgg_weights and self.trunk != VGG_TRUNK:
            raise UserError("--vgg_weights needs --trunk=dilated_vgg16.")

    def _check_stages(self) -> None:
        untrained = self.trunk == SCRATCH_TRUNK and not self.init_from
        if untrained and self.head_epochs:
            raise UserError("--head_epochs needs a trained trunk, which light_cnn is not.")
        if untrained and self.frozen_blocks:
            raise UserError("--frozen_blocks would freeze random weights: light_cnn has no others.")
        is_idle = self.epochs == 0 if untrained else self.head_epochs == 0 and not self.epochs
        if is_idle and not self.init_from:
            raise UserError("Nothing would train the classifier: raise --head_epochs or --epochs.")
        if self.folds == 1:
            raise UserError("--folds must be 0, or at least 2.")
        if self.folds and (self.epochs or untrained):
            raise UserError("--folds needs a trunk that stays frozen, so --epochs=0.")

    def resolved(self, images: int) -> "TrainConfig":
        """With every default filled in, for a training split of so many images."""
        scratch = self.trunk == SCRATCH_TRUNK
        # A small set needs a floor of steps, and a large one gains little from a second look.
        enough = math.ceil(250 / math.ceil(images / self.batch_size))
        head_epochs = min(max(enough, 3 if images < 20_000 else 2), 60)
        defaults = {
            **_BY_TRUNK.get(self.trunk, _BY_TRUNK[""]),
            "head_epochs": 0 if scratch else head_epochs,
            "epochs": 30 if scratch else 0,
        }
        unset: dict = {
            name: value for name, value in defaults.items() if getattr(self, name) is None
        }
        return dataclasses.replace(self, **unset)


_RANGES = {
    "image_size": (16, 2048),
    "batch_size": (1, 65_536),
    "annotator_width": (1, 8192),
    "dropout": (0, 0.99),
    "min_crop": (0.05, 1),
    "positive_weight": (0, 1),
    "folds": (0, 100),
    "seed": (0, 2**20),
    **dict.fromkeys(
        ["head_epochs", "epochs", "annotator_epochs", "frozen_blocks", "map_size"], (0, 10**6)
    ),
    **dict.fromkeys(["cls_lambda", "weight_decay", "checkpoint_seconds"], (0, 10**6)),
    **dict.fromkeys(["head_learning_rate", "learning_rate"], (1e-12, 1e30)),
}


def split_names(splits: str | None) -> list[str]:
    """The terms of a sum of splits."""
    return [name.strip() for name in splits.split("+")] if splits else []


@dataclasses.dataclass(frozen=True)
class EvaluateConfig(RunOptions):
    """Scoring a trained model on labelled images."""

    split: str | None = flag(None, "Default: test if it has labels, else val, else the only split.")


@dataclasses.dataclass(frozen=True)
class OperatingPoint:
    """How scores become labels. With none set, by the thresholds that maximise validation F1."""

    threshold: float | None = flag(None, "One threshold for every class's score.")
    top_k: int | None = flag(None, "This many labels for every image.")
    min_precision: float | None = flag(
        None, "For each class, the most recall at this precision on the validation data."
    )


@dataclasses.dataclass(frozen=True)
class UseOptions(OperatingPoint):
    """What predict and export share."""

    model_dir: str | None = flag(None, "The folder that train wrote.")
    overwrite: bool = flag(False, "Replace an --output file that is not an earlier such output.")


@dataclasses.dataclass(frozen=True)
class PredictConfig(UseOptions):
    """Tagging images."""

    output: str | None = flag(None, "A .csv or .jsonl file. Default: CSV on standard output.")
    heatmaps: str | None = flag(None, "A folder for an overlay of each predicted label.")


@dataclasses.dataclass(frozen=True)
class ExportConfig(UseOptions):
    """Writing a model to ship."""

    to: str = flag("saved_model", "The format.", choices=("saved_model", "litert", "onnx"))
    output: str | None = flag(None, "Where to write it. Default: in --model_dir.")
    quantize: bool = flag(
        False, "8-bit weights and activations, for litert and onnx: smaller, and less exact."
    )

    def __post_init__(self) -> None:
        if self.quantize and self.to == "saved_model":
            raise UserError("--quantize needs --to=litert or --to=onnx.")


def model_path(model_dir: str | None) -> Path:
    """The value of --model_dir, where a binary cannot do without."""
    if not model_dir:
        raise UserError("--model_dir is missing: give the folder that train wrote.")
    return path_of(model_dir)
