"""The flags of every command, as frozen dataclasses. Importing this does not import TensorFlow."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Self

from mlcls_tf.data.split_names import split_names
from mlcls_tf.encoders import table
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.training.recipe import Recipe, check_ranges
from tfrecords_tools.base import files
from tfrecords_tools.base.cli import flag, path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.options import SourceOptions

_start = functools.partial(flag, group="Start here")
_splits = functools.partial(flag, group="Which images train, and which are scored")
_labels = functools.partial(flag, group="Few, incomplete and no labels")
_trunk = functools.partial(flag, group="The trunk")
_run = functools.partial(flag, group="Running the job")

_ANY_SIZE = table.built_in_names(lambda row: row.any_size)
_STRIDED = table.built_in_names(lambda row: row.output_strides)
_RANGES = {
    "image_size": (16, 2048),
    "tiles": (1, 8),
    "folds": (0, 100),
    "time_limit": (1, 10**7),
    "checkpoint_seconds": (0, 10**6),
}


@dataclasses.dataclass(frozen=True)
class CacheOptions(SourceOptions):
    """What the commands that read labelled images share."""

    cache_dir: str | None = flag(None, "The feature cache. Default: in the user's cache folder.")

    @property
    def cache_path(self) -> Path:
        return path_of(self.cache_dir) if self.cache_dir else files.user_cache() / "features"


@dataclasses.dataclass(frozen=True)
class RunOptions(CacheOptions):
    """What train and evaluate share."""

    model_dir: str | None = _start(
        None, "The model's folder. Training defaults to runs/NAME, after the flagfile or source."
    )


@dataclasses.dataclass(frozen=True)
class _TrainInputs(RunOptions):
    """What a run learns from. These come before the recipe's flags in --help."""

    overwrite: bool = _start(
        False, "Train again after the data or flags changed. The last model is kept in previous/."
    )

    time_limit: float | None = _start(
        None,
        "Look for the best model that this machine can convert, train, export and score in so many "
        "seconds. Flags that you give are kept.",
    )

    names: bool | None = _labels(
        None,
        "Let the class names help, through SigLIP2, a download of 1.5 GB. With --trunk they only "
        "teach, and the model is that trunk alone. Default: where labels are few or incomplete, "
        "unless --trunk is given.",
    )
    unlabelled: str | None = _labels(
        None, "A folder of more photos to learn from, which the class names tag."
    )
    missing_labels: str = _labels(
        "auto",
        "Whether a tag that a photo was not given is absent, or unknown. auto works it out.",
        choices=("auto", "absent", "unknown"),
    )

    train_split: str = _splits("train", "The split to train on, or a sum such as train+val.")
    val_split: str | None = _splits(
        None, "The split that fits thresholds. Default: val, unless trained on; else see --folds."
    )
    eval_split: str | None = _splits(
        None,
        "Scored at the end. Default: test if it has labels, else the validation data.",
    )
    folds: int | None = _splits(
        None,
        "Without a validation split: cross-validate in this many folds, or with 0 hold out a "
        "tenth. Default: folds where only a small head trains, on at most 10,000 images.",
    )

    trunk: str | None = _trunk(
        None,
        "The network that computes features: hf://OWNER/MODEL, a folder, a KerasHub preset, "
        f"{table.built_in_names()}. Default: {table.DEFAULT_TRUNK}.",
    )
    image_size: int | None = _trunk(
        None, "The side of the square input. Default: by trunk, and larger for small boxes."
    )
    tiles: int | None = _trunk(
        None,
        "Read the input as so many tiles a side, which is quicker for a large one. For DINOv2.",
    )
    layers: str | None = _trunk(
        None,
        "The blocks whose tokens the head reads, such as 6 or 6,12. Later blocks are left out, "
        "which saves their time. For DINOv2. Default: the last.",
    )
    quantize: bool = _trunk(
        False,
        "Run the trunk in 8 bits on the CPU, in training and wherever the model folder is used: "
        "quicker, and a little less exact. For DINOv2 and SigLIP.",
    )
    second_size: int = _trunk(
        0,
        "Score each image at this side too, mirrored unless --noflips, and take the mean: slower, "
        f"and better on small objects. For {_ANY_SIZE}; up to twice --image_size.",
    )
    output_stride: int = _trunk(16, f"Pixels to a cell of the maps, 8 or 16, for {_STRIDED}.")
    vgg_weights: str | None = _trunk(
        None, "A local model.safetensors of timm/vgg16.tv_in1k. Default: download it."
    )
    init_from: str | None = _trunk(None, "A model folder to start from; classes match by name.")


@dataclasses.dataclass(frozen=True)
class TrainConfig(Recipe, _TrainInputs):
    """A training run. `for_images` fills in what depends on the trunk and the data."""

    precision: str = _run(
        "auto",
        "The arithmetic of the trunk and the head's hidden layers.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    checkpoint_seconds: float = _run(60.0, "The time between checkpoints.")
    profile: bool = _run(False, "Trace a few steps of each stage for TensorBoard's profile tab.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, _RANGES)
        self._check_trunk()
        self._check_stages()
        if self.missing_labels == "unknown" and self.class_loss == "softmax":
            raise UserError(
                "--missing_labels=unknown contradicts --class_loss=softmax, which takes the "
                "classes to be exclusive. Leave one of them out."
            )
        if "test" in split_names(self.val_split):
            raise UserError("--val_split=test is refused: nothing may be fitted on a test split.")

    @property
    def trunk_name(self) -> str:
        return self.trunk or table.DEFAULT_TRUNK

    @property
    def facts(self) -> table.Trunk:
        return table.trunk_named(self.trunk_name)

    @property
    def layer_numbers(self) -> tuple[int, ...]:
        """--layers in rising order, or nothing if it is not set."""
        return tuple(sorted(set(map(int, self.layers.split(","))))) if self.layers else ()

    @property
    def keeps_names(self) -> bool:
        """Whether the model may hold the names: the flags ask for no particular network.

        Like `allows_names`, this holds only before `for_images` has filled in the trunk.
        """
        is_own = self.trunk or self.epochs or self.annotator_epochs or self.class_loss == "softmax"
        return not is_own

    @property
    def allows_names(self) -> bool:
        return self.keeps_names if self.names is None else self.names

    @property
    def names_advice(self) -> str:
        """How to turn on the names, for flags that do not allow them."""
        return "Pass --names." if self.names is None else "Leave out --nonames."

    def for_images(self, images: int) -> Self:
        """With every default filled in, for a training split of so many images."""
        if self.unlabelled and not self.allows_names:
            raise UserError(f"The class names tag the photos of --unlabelled. {self.names_advice}")
        size = self.image_size or self.facts.image_size * (self.tiles or 1)
        tiles = None if self.tiles == 1 else self.tiles  # A run has one identity, however spelt.
        filled = dataclasses.replace(self, trunk=self.trunk_name, image_size=size, tiles=tiles)
        return filled.resolved(self.facts, images)

    def check_quantizable(self, facts: table.Trunk) -> None:
        """Refuses --quantize for a trunk that has no 8-bit form."""
        if self.quantize and not facts.quantizable:
            raise UserError(f"--quantize applies to DINOv2 and SigLIP only, not to {self.trunk}.")

    def _check_trunk(self) -> None:
        facts, size, second = self.facts, self.image_size, self.second_size
        if self.output_stride not in (facts.output_strides or (16,)):
            raise UserError(f"--output_stride must be 8 or 16, and applies to {_STRIDED} only.")
        if self.layers and not re.fullmatch(r"[1-9][0-9]{0,2}(,[1-9][0-9]{0,2})*", self.layers):
            raise UserError(f"--layers={self.layers} must be numbers from 1 up, such as 6 or 6,12.")
        if second and not facts.any_size:
            raise UserError(f"--second_size applies to {_ANY_SIZE} only.")
        if size and second and not size <= second <= 2 * size:
            raise UserError(f"--second_size={second} must be from --image_size={size} to twice it.")
        if (self.map_size or self.context) and not facts.gives_tokens:
            raise UserError(f"--map_size and --context do not apply to --trunk={self.trunk}.")
        if facts.built_in:  # What another trunk is shows only once it is read.
            self.check_quantizable(facts)
        if self.vgg_weights and facts.weights_flag != "--vgg_weights":
            needed = table.built_in_names(lambda row: row.weights_flag == "--vgg_weights")
            raise UserError(f"--vgg_weights needs --trunk={needed}.")

    def _check_stages(self) -> None:
        untrained = not (self.facts.pretrained or self.init_from)
        if untrained and self.head_epochs:
            raise UserError(f"--head_epochs needs a trained trunk, which {self.trunk} is not.")
        if untrained and self.frozen_blocks:
            raise UserError(f"--frozen_blocks would freeze random weights of {self.trunk}.")
        epochs = self.facts.epochs if self.epochs is None else self.epochs
        if not (epochs or self.init_from) and (untrained or self.head_epochs == 0):
            raise UserError("Nothing would train the classifier: raise --head_epochs or --epochs.")
        if self.turns and not epochs:
            raise UserError("--turns applies to the crops of --epochs, which is 0.")
        if self.quantize and self.epochs:
            raise UserError(
                "--quantize needs a trunk that stays frozen. Train with --epochs first, and then "
                "again with --quantize and --init_from."
            )
        if self.folds == 1:
            raise UserError("--folds must be 0, or at least 2.")
        if self.folds and epochs:
            raise UserError("--folds needs a trunk that stays frozen, so --epochs=0.")


@dataclasses.dataclass(frozen=True)
class EvaluateConfig(RunOptions):
    """Scoring a trained model on labelled images."""

    split: str | None = _start(
        None, "The split to score. Default: test if it has labels, else val, else the only split."
    )


@dataclasses.dataclass(frozen=True)
class CompareConfig(CacheOptions):
    """Comparing two models. Without a source, the labels are those of the new one's records."""

    output: str | None = _start(None, "A folder for the files. Default: NEW/eval/compare.")
    overwrite: bool = flag(False, "Replace a flips.csv that has been edited.")


@dataclasses.dataclass(frozen=True)
class UseOptions(OperatingPoint):
    """What predict and export share."""

    model_dir: str | None = _start(None, "The folder that train wrote.")
    overwrite: bool = flag(False, "Replace an --output file that is not an untouched earlier one.")


@dataclasses.dataclass(frozen=True)
class ExportConfig(UseOptions):
    """Writing a model to ship."""

    to: str = _start(
        "saved_model",
        "The format. tf_serving is a SavedModel in the next numbered folder of --output.",
        choices=("saved_model", "tf_serving", "litert", "onnx"),
    )
    output: str | None = _start(None, "Where to write it. Default: in --model_dir.")
    quantize: bool = flag(
        False, "8-bit weights and activations, for litert and onnx: smaller, and less exact."
    )

    def __post_init__(self) -> None:
        if self.quantize and self.to not in ("litert", "onnx"):
            raise UserError("--quantize needs --to=litert or --to=onnx.")


def model_path(model_dir: str | None) -> Path:
    """The value of --model_dir, for a command that cannot do without one."""
    if not model_dir:
        raise UserError("--model_dir is missing: give the folder that train wrote.")
    return path_of(model_dir)
