"""How long a trial or a whole run will take, from what has been timed on this machine."""

import dataclasses
import math
from typing import NamedTuple

from mlcls_tf.search.shape import Shape, TrunkSize

# Work that is mostly Python's, in units of `Timing.tracing`.
_FIT, _ENCODER, _TUNING, _REPORT, _EXPORT = 0.5, 0.7, 1.5, 0.5, 1.2
_NAMES, _NAMES_EXPORT = 3.0, 2.0
# About as much arithmetic as the names take: their trunk, and a third more for its windows.
_NAMES_WORK = Shape(
    {"image_size": 256, "tiles": 1, "layers": None}, TrunkSize(12, 768, 16)
).trunk_work
_PICTURES = 100  # About how many images a report shows with their maps.
_CELL_SECONDS = 2e-5  # Calibrating and reporting, for each class of an image.


class Sizes(NamedTuple):
    """How much data a run has.

    Attributes:
        train: The labelled training images.
        validation: The images of a validation split, if there is one.
        scored: The images of the split that is scored at the end, unless that is the validation.
        unlabelled: The images that the names will tag.
        classes: How many there are.
        may_lack_tags: Whether the labels alone suggest that tags are missing.
    """

    train: int
    validation: int = 0
    scored: int = 0
    unlabelled: int = 0
    classes: int = 1
    may_lack_tags: bool = False


@dataclasses.dataclass(frozen=True)
class Timing:
    """A candidate's speeds, measured or foreseen. All but `tracing` are seconds for one image.

    Attributes:
        tracing: The seconds in which a first fit builds its graphs.
        reading: To decode it.
        features: To run the trunk.
        head: To train the head on it once.
        tuning: To train the trunk on it once, or 0 if that has not been timed.
        names: To compare it with the class names, or 0 likewise.
        uncached: The share of the training and validation images whose features the cache lacks.
        names_uncached: The same for the names.
    """

    tracing: float = 0
    reading: float = 0
    features: float = 0
    head: float = 0
    tuning: float = 0
    names: float = 0
    uncached: float = 1
    names_uncached: float = 1

    def scaled(self, old: Shape, new: Shape) -> "Timing":
        """What to expect of `new`, if this is the timing of `old`."""
        trunk, head = new.trunk_work / old.trunk_work, new.head_work / old.head_work
        # Less arithmetic saves less than its share, since decoding and each step's overhead stay.
        # A head saves least, as it mostly trains on a sample of 64 cells.
        trunk, head = max(trunk, trunk**0.9), max(head, head**0.25)
        is_same_size = new["image_size"] == old["image_size"]
        return dataclasses.replace(
            self,
            features=self.features * trunk,
            head=self.head * head,
            tuning=self.tuning * trunk * new.tuning_passes / old.tuning_passes,
            names=self.names or self.features * _NAMES_WORK / old.trunk_work,
            uncached=self.uncached if new.features == old.features else 1,
            names_uncached=self.names_uncached if is_same_size else 1,
        )


def trial_seconds(shape: Shape, timing: Timing, images: int, steps: int) -> float:
    """Of a trial on so many `images`, whose head takes so many `steps`, given cached features."""
    seconds = timing.tracing * _FIT + timing.head * steps * shape["batch_size"]
    seconds += _scoring(timing) * images
    if shape["epochs"]:
        seconds += timing.tracing * (_ENCODER + _TUNING) + timing.features * images * 0.4
        seconds += _tuning(shape, timing) * images * 0.7 * shape.trial_epochs(0.7 * images)
    return seconds + timing.features * images * 0.7 * shape["cached_flips"]


def new_features_seconds(timing: Timing, images: int) -> float:
    """What a trial takes in addition if it has another encoder."""
    return timing.tracing * _ENCODER + timing.features * images


def names_seconds(timing: Timing, images: float) -> float:
    """Of loading the model that reads the names, and running it."""
    return timing.tracing * _NAMES + timing.names * images


def epoch_seconds(shape: Shape, timing: Timing, sizes: Sizes) -> float:
    """Of training the trunk once on every image."""
    return _tuning(shape, timing) * _trained(shape, _used(shape, sizes))


def run_seconds(shape: Shape, timing: Timing, sizes: Sizes) -> float:
    """Of `train` with these flags, from the records to the last report."""
    sizes = _used(shape, sizes)
    labelled, trained = sizes.train + sizes.validation, _trained(shape, sizes)
    images, reports = labelled + sizes.scored, 1 + bool(sizes.scored)
    held_out = sizes.validation or (sizes.train if shape["folds"] else sizes.train / 10)

    passes = sizes.scored + shape["cached_flips"] * trained
    passes += (labelled + sizes.unlabelled) * timing.uncached * bool(shape["head_epochs"])
    if shape["epochs"]:
        passes += held_out + min(_PICTURES, held_out) + min(_PICTURES, sizes.scored)
    if second := shape["second_size"]:
        passes += (held_out + sizes.scored) * (1 + (second / shape["image_size"]) ** 2)
    seconds = timing.features * passes + _heads_seconds(shape, timing, sizes)
    seconds += _scoring(timing) * images + shape["epochs"] * epoch_seconds(shape, timing, sizes)
    # Looking for near copies decodes each image again.
    seconds += timing.reading * (images + sizes.scored + 4 * reports * _PICTURES)
    seconds += _CELL_SECONDS * sizes.classes * (held_out + sizes.scored)

    graphs = _ENCODER * reports + _REPORT * reports + _TUNING * bool(shape["epochs"])
    graphs += _EXPORT * math.sqrt(shape.depth / shape.trunk.blocks * shape.trunk.width / 384)
    if shape["annotator_epochs"]:
        graphs += _TUNING + _EXPORT
    if shape["names"]:
        named = (labelled + sizes.unlabelled) * timing.names_uncached + sizes.scored
        seconds += names_seconds(timing, named)
        seconds += timing.features * held_out * (shape["image_size"] < 224)  # Their least input.
        graphs += _NAMES_EXPORT
    return seconds + timing.tracing * graphs


def mending_seconds(shape: Shape, timing: Timing, sizes: Sizes) -> float:
    """What the run takes in addition if tags prove to be missing; see `teaching.learn`."""
    return _heads_seconds(shape, timing, _used(shape, sizes)) * (1 if shape["folds"] else 3)


def ending_seconds(shape: Shape, timing: Timing, sizes: Sizes) -> float:
    """The part of a frozen trunk's run that follows its first heads."""
    cached = dataclasses.replace(timing, uncached=0, names_uncached=0)
    return run_seconds(shape, cached, sizes) - _heads_seconds(shape, timing, _used(shape, sizes))


def _heads_seconds(shape: Shape, timing: Timing, sizes: Sizes) -> float:
    """A head for each fold, and the final one. Unlabelled images get a second round."""
    epochs, rounds = shape["head_epochs"] + shape["annotator_epochs"], 1 + bool(sizes.unlabelled)
    passes = max(shape["folds"], 1) * epochs * _trained(shape, sizes) * rounds
    return timing.tracing * _FIT * rounds + timing.head * passes


def _used(shape: Shape, sizes: Sizes) -> Sizes:
    return sizes if shape["names"] else sizes._replace(unlabelled=0)


def _trained(shape: Shape, sizes: Sizes) -> float:
    is_whole = sizes.validation or shape["folds"]
    return sizes.train * (1 if is_whole else 0.9) + 1.5 * sizes.unlabelled


def _scoring(timing: Timing) -> float:
    return timing.head + timing.features / 100


def _tuning(shape: Shape, timing: Timing) -> float:
    return timing.tuning or timing.features * shape.tuning_passes
