"""The trained model in MODEL_DIR/model: JSON and plain arrays, so that opening it runs no code."""

import dataclasses
import functools
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.jobs.config import OperatingPoint
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import FAMILIES, Network
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.precision import Runtime, choose_runtime
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

NAME = "model"
FORMAT_VERSION = 2  # Version 1 has no second view, which the architecture's defaults say too.
# Training writes the first beside `model/` when it begins, and the second when it has ended.
RUN_NAME, SUMMARY_NAME = "run.json", "summary.json"

_FILES = ("model.json", "weights.npz", "history.npz")
# What a backbone's configuration may name, as `module:class`: none of these loads code or a file.
_PLAIN_OBJECTS = re.compile(
    r":__tuple__|keras(\.dtype_policies)?:\w*DTypePolicy"
    r"|(keras\.(initializers|regularizers)|keras_hub\.src\.models\.[\w.]+):[A-Z]\w*"
)


@dataclasses.dataclass(frozen=True)
class Validation:
    """The images whose scores fitted the calibration and the thresholds.

    Attributes:
        splits: The sum of splits that the stored `rows` index.
        fingerprint: That of those splits.
        split: The source's name for these images, or None where training chose them.
        note: How they were scored.
    """

    splits: str
    fingerprint: str
    split: str | None
    note: str


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    """All that later commands need.

    Attributes:
        model_dir: The folder that holds `model/`.
        classes: The names, in the order of every class axis.
        architecture: What to build.
        decisions: The calibration and thresholds for `cnn` and, with an annotator, `cnn_rnn`.
        output: Which of those the model's predictions and exports carry.
        frozen_trunk: The trunk has its pretrained weights, so its features are worth caching.
        validation: Where the decisions come from.
        records_dir: The records that it was trained on.
        cache_dir: The feature cache that it was trained with.
    """

    model_dir: Path
    classes: tuple[str, ...]
    architecture: Architecture
    decisions: dict[str, Decision]
    output: str
    frozen_trunk: bool
    validation: Validation
    records_dir: str
    cache_dir: str

    @classmethod
    def open(cls, model_dir: Path) -> "StoredModel":
        """Reads the description; weights and validation scores are read when they are needed."""
        path = model_dir / NAME / "model.json"
        if not path.exists():
            cause = (
                "Train one first, or let its training finish."
                if model_dir.is_dir()
                else "There is no such folder."
            )
            raise UserError(f"{model_dir} holds no trained model. {cause}")
        if (model_dir / RUN_NAME).exists() and not (model_dir / SUMMARY_NAME).exists():
            print(
                f"The training in {model_dir} has not finished. Its model may be an earlier one.",
                file=sys.stderr,
            )
        try:
            values = json.loads(path.read_text(encoding="utf-8"))
            if (version := values.pop("format_version")) > FORMAT_VERSION:
                raise UserError(
                    f"{model_dir} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade mlcls-tf."
                )
            values["classes"] = tuple(values["classes"])
            values["architecture"] = Architecture(**values["architecture"])
            _check_architecture(values["architecture"], path)
            values["validation"] = Validation(**values["validation"])
            values["decisions"] = {k: Decision.from_json(v) for k, v in values["decisions"].items()}
            model = cls(model_dir, **values)
            if (
                not len(model.classes)
                == model.architecture.classes
                == len(model.decisions[model.output].slope)
            ):
                raise ValueError("its numbers of classes differ")
            return model
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise arrays.DamagedFileError(f"{path} is damaged: {error!r}") from error

    def write(self, network: Network, history: dict[str, np.ndarray]) -> None:
        """Replaces `model/` whole."""
        with files.replacing(self.model_dir / NAME) as scratch:
            arrays.save(scratch / "weights.npz", network.get_weights())
            arrays.save(scratch / "history.npz", history)
            files.write_text(scratch / "model.json", json.dumps(self._json(), indent=1) + "\n")

    def is_written(self, network: Network) -> bool:
        """Whether `model/` holds these weights and thresholds already."""
        try:
            values = json.loads((self.model_dir / NAME / "model.json").read_bytes())
            decisions, stored = (values["output"], values["decisions"]), self.weights()
        except (OSError, ValueError, KeyError, TypeError, arrays.DamagedFileError):
            return False
        return decisions == (self.output, self._json()["decisions"]) and all(
            np.array_equal(stored.get(name, ()), weight.numpy())
            for name, weight in network.named_weights().items()
        )

    def copy_to(self, model_dir: Path) -> None:
        """Writes the same `model/` in another folder."""
        with files.replacing(model_dir / NAME) as scratch:
            scratch.mkdir()
            for name in _FILES:
                shutil.copyfile(self.model_dir / NAME / name, scratch / name)

    def _json(self) -> dict[str, Any]:
        values = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        values["decisions"] = {name: each.to_json() for name, each in self.decisions.items()}
        del values["model_dir"]
        return values

    @functools.cached_property
    def history(self) -> dict[str, np.ndarray]:
        """The validation `rows` with their `states` and scores; `fitted` and `seen` digests."""
        return arrays.load(self.model_dir / NAME / "history.npz")

    @property
    def seen(self) -> set[str]:
        """The digests of every image that the weights have trained on."""
        return set(self.history["seen"].astype(str).tolist())

    @property
    def fitted(self) -> set[str]:
        """The digests of the images that fitted the calibration and the thresholds."""
        return set(self.history.get("fitted", np.array([])).astype(str).tolist())

    def weights(self) -> dict[str, np.ndarray]:
        """By the names of `Network.named_weights`."""
        return arrays.load(self.model_dir / NAME / "weights.npz")

    def network(self, runtime: Runtime | None = None) -> Network:
        """The trained network; by default, built to run fastest here."""
        runtime = runtime or choose_runtime("auto", self.architecture.trunk != "light_cnn")
        network = Network(self.architecture, runtime)
        stored = self.weights()
        for name, weight in network.named_weights().items():
            if name not in stored or stored[name].shape != tuple(weight.shape):
                raise arrays.DamagedFileError(
                    f"The weights in {self.model_dir / NAME} are not those of its model.json."
                )
            weight.assign(stored[name])
        return network

    def decision(self, point: OperatingPoint) -> Decision:
        """How the model's logits become scores and labels at an operating point."""
        logits = states = None
        if point.min_precision is not None:
            logits, states = self.history[self.output], self.history["states"]
        return self.decisions[self.output].at(
            point.threshold, point.top_k, point.min_precision, logits, states, self.classes
        )


def holds_model(model_dir: Path) -> bool:
    """Whether training has written a model there."""
    return sum((model_dir / NAME / name).exists() for name in _FILES) >= 2


def check_no_links(model_dir: Path, *names: str) -> None:
    """Refuses to write below `names` through a link, which a stranger may have pointed anywhere."""
    for top in (model_dir / name for name in names):
        for path in (top,) if top.is_symlink() else top.rglob("*"):
            if path.is_symlink():
                raise UserError(f"{path} is a link, and nothing is written through one. Remove it.")


def _check_architecture(architecture: Architecture, path: Path) -> None:
    """Keras builds whatever a configuration names, and that could be a layer that holds code."""
    if architecture.trunk not in FAMILIES:
        raise ValueError(f"there is no trunk {architecture.trunk}")
    if architecture.trunk != "keras_hub":
        return
    name = architecture.preset["class_name"]
    refused = [] if re.fullmatch(r"\w+Backbone", name) else [name]

    def note(entry: dict[str, Any]) -> dict[str, Any]:
        name = f"{entry.get('module') or ''}:{entry.get('class_name')}"
        if "class_name" in entry and not _PLAIN_OBJECTS.fullmatch(name):
            refused.append(name)
        return entry

    json.loads(json.dumps(architecture.preset["config"]), object_hook=note)
    if refused:
        raise UserError(f"{path} is refused: it names {refused[0]}, which could run code.")
