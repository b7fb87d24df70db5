"""The trained model in MODEL_DIR/model: JSON and plain arrays, so opening it runs no code."""

import contextlib
import dataclasses
import functools
import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.data.seen import Seen
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import build_encoders
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads.names import build_head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.missing_labels import has_more_tags
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model import migration
from mlcls_tf.model.model import Model
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.precision import Runtime, choose_runtime
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

NAME = "model"
FORMAT_VERSION = 3
# Training writes the first beside `model/` when it begins, and the second when it has ended.
RUN_NAME, SUMMARY_NAME = "run.json", "summary.json"

_DESCRIPTION, _WEIGHTS, _HISTORY = "model.json", "weights.safetensors", "history.npz"
_FILES = (_DESCRIPTION, _WEIGHTS, _HISTORY, migration.WEIGHTS_NAME)


@dataclasses.dataclass(frozen=True)
class Validation:
    """The images whose scores fitted the calibration and the thresholds.

    Attributes:
        splits: The sum of splits that the stored `rows` index.
        fingerprint: The digest of those splits' images and labels.
        split: The source's name for these images, or None where training chose them.
        note: How they were scored.
    """

    splits: str
    fingerprint: str
    split: str | None
    note: str


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    """The description of a trained model. Its weights and history are read when they are needed.

    Attributes:
        model_dir: The folder that holds `model/`.
        classes: The names, in the order of every class axis.
        encoders: What to build.
        head: Likewise.
        decisions: The calibration and thresholds for `cnn` and, with an annotator, `cnn_rnn`.
        output: Which of those the model's predictions and exports carry.
        frozen_trunk: The trunk has its pretrained weights, so its features are worth caching.
        validation: Where the decisions come from.
        records_dir: The records that it was trained on.
        cache_dir: The feature cache that it was trained with.
        format_version: That of the files.
    """

    model_dir: Path
    classes: tuple[str, ...]
    encoders: tuple[EncoderSpec, ...]
    head: HeadSpec
    decisions: dict[str, Decision]
    output: str
    frozen_trunk: bool
    validation: Validation
    records_dir: str
    cache_dir: str
    format_version: int = FORMAT_VERSION

    @classmethod
    def open(cls, model_dir: Path) -> "StoredModel":
        """Reads the description, of any released format version."""
        path = model_dir / NAME / _DESCRIPTION
        if not path.exists():
            cause = (
                "Train one first, or let its training finish."
                if model_dir.is_dir()
                else "There is no such folder."
            )
            raise UserError(f"{model_dir} holds no trained model. {cause}")
        if is_unfinished(model_dir):
            print(
                f"The training in {model_dir} has not finished. Its model may be an earlier one.",
                file=sys.stderr,
            )
        return cls._read(model_dir)

    @classmethod
    def _read(cls, model_dir: Path) -> "StoredModel":
        path = model_dir / NAME / _DESCRIPTION
        with _naming_damage(path):
            values = json.loads(path.read_bytes())
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise UserError(
                    f"{model_dir} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade mlcls-tf."
                )
            if version <= migration.LAST_VERSION:
                values = migration.description(values)
            values["classes"] = tuple(values["classes"])
            values["encoders"] = tuple(EncoderSpec(**each) for each in values["encoders"])
            values["head"] = HeadSpec(**values["head"])
            values["validation"] = Validation(**values["validation"])
            values["decisions"] = {k: Decision.from_json(v) for k, v in values["decisions"].items()}
            stored = cls(model_dir, **values)
            counts = {len(stored.classes), stored.head.classes, len(stored.decision().slope)}
            if len(counts) > 1:
                raise ValueError("its numbers of classes differ")
            return stored

    def load(self, runtime: Runtime | None = None, point: OperatingPoint | None = None) -> Model:
        """The trained model: by default, built to run fastest here, at its fitted thresholds."""
        with _naming_damage(self.model_dir / NAME / _DESCRIPTION):
            fastest = choose_runtime("auto", self.encoders[0].facts.gains_from_16_bits)
            encoders = build_encoders(self.encoders, runtime or fastest)
            head = build_head(self.head, encoders)
        model = Model(self.classes, encoders, head, self.decision(point), self.output)
        try:
            weights.assign(model.named_weights(), self._weights(model))
        except ValueError as error:
            raise arrays.DamagedFileError(
                f"The weights in {self.model_dir / NAME} are not those of its model.json: {error}."
            ) from error
        return model

    def decision(self, point: OperatingPoint | None = None) -> Decision:
        """How the model's logits become scores and labels at an operating point."""
        point, logits, states, chances = point or OperatingPoint(), None, None, None
        if point.min_precision is not None:
            logits, states = self.history[self.output], self.history["states"]
            chances = self.history.get("chances")
        return self.decisions[self.output].at(
            point.threshold, point.top_k, point.min_precision, logits, states, self.classes, chances
        )

    def write(self, model: Model, history: dict[str, np.ndarray]) -> None:
        """Replaces `model/` whole."""
        with files.replacing(self.model_dir / NAME) as scratch:
            arrays.save_weights(scratch / _WEIGHTS, weights.values_of(model.named_weights()))
            arrays.save(scratch / _HISTORY, history)
            files.write_text(scratch / _DESCRIPTION, json.dumps(self._json(), indent=1) + "\n")

    def is_written(self, model: Model) -> bool:
        """Whether `model/` holds this very model already."""
        try:
            there = self._read(self.model_dir)
            stored = there._weights(model)
        except (OSError, ValueError, UserError):
            return False
        ours, theirs = (json.loads(json.dumps(each._json())) for each in (self, there))
        keys = ("classes", "encoders", "head", "decisions", "output")
        return all(ours[key] == theirs[key] for key in keys) and all(
            np.array_equal(stored.get(name, ()), weight.numpy())
            for name, weight in model.named_weights().items()
        )

    def copy_to(self, model_dir: Path) -> None:
        """Writes the same `model/` in another folder."""
        with files.replacing(model_dir / NAME) as scratch:
            scratch.mkdir()
            for path in filter(Path.exists, (self.model_dir / NAME / name for name in _FILES)):
                shutil.copyfile(path, scratch / path.name)

    @functools.cached_property
    def history(self) -> dict[str, np.ndarray]:
        """The validation `rows`, with their `states`, held-out scores and `fitted` digests, and
        their `chances` if tags are missing and which of them `judged` a search; the arrays of
        `Seen`; and those of `fold_arrays`."""
        return arrays.load(self.model_dir / NAME / _HISTORY)

    @property
    def seen(self) -> Seen:
        """Every image that the weights have trained on."""
        return Seen.from_arrays(self.history)

    @property
    def fitted(self) -> set[str]:
        """The digests of the images that fitted the calibration and the thresholds."""
        return set(self.history.get("fitted", np.array([])).astype(str).tolist())

    @property
    def unlabelled(self) -> set[str]:
        """The digests of those among the `seen` images that only the class names have tagged."""
        return set(self.history.get("unlabelled", np.array([])).astype(str).tolist())

    def lacks_tags_like(self, states: np.ndarray) -> bool:
        """Whether training found tags missing, and the labels `states` have not clearly more."""
        return "chances" in self.history and not has_more_tags(states, self.history["states"])

    def fold_heads(self) -> list[dict[str, np.ndarray]]:
        """The weights of each fold's head. The history's `fold` says which one scored each row."""
        folds = range(self.history["fold"].max() + 1 if "fold" in self.history else 0)
        return [
            {
                key.partition("/")[2]: each
                for key, each in self.history.items()
                if key.startswith(f"fold{fold}/")
            }
            for fold in folds
        ]

    def _weights(self, model: Model) -> dict[str, np.ndarray]:
        if self.format_version <= migration.LAST_VERSION:
            return migration.named_weights(self.model_dir / NAME, model)
        return arrays.load_weights(self.model_dir / NAME / _WEIGHTS)

    def _json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self) | {"format_version": FORMAT_VERSION}
        values["decisions"] = {name: each.to_json() for name, each in self.decisions.items()}
        del values["model_dir"]
        return values


def fold_arrays(
    validation: np.ndarray, folds: Sequence[np.ndarray], heads: Sequence[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The part of a history that `fold_heads` reads. It is empty where there were no folds."""
    if not folds:
        return {}
    named = {
        f"fold{at}/{name}": each for at, head in enumerate(heads) for name, each in head.items()
    }
    return named | {"fold": np.argmax([np.isin(validation, rows) for rows in folds], axis=0)}


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise arrays.DamagedFileError(f"{path} is damaged: {error!r}") from error


def is_unfinished(model_dir: Path) -> bool:
    """Whether a training has begun there, and not ended."""
    return (model_dir / RUN_NAME).exists() and not (model_dir / SUMMARY_NAME).exists()


def holds_model(model_dir: Path) -> bool:
    """Whether training has written a model there."""
    return sum((model_dir / NAME / name).exists() for name in _FILES) >= 2


def check_no_links(model_dir: Path, *names: str) -> None:
    """Refuses to write below `names` through a link, which could point anywhere."""
    for top in (model_dir / name for name in names):
        for path in (top,) if top.is_symlink() else top.rglob("*"):
            if path.is_symlink():
                raise UserError(f"{path} is a link, and nothing is written through one. Remove it.")
