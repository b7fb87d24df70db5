"""The trained model in MODEL_DIR/model: JSON and plain arrays, so that opening it runs no code."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

from mlcls_tf import arrays
from mlcls_tf.config import OperatingPoint
from mlcls_tf.evaluation.decision import Decision
from mlcls_tf.models.architecture import Architecture
from mlcls_tf.models.network import Network
from mlcls_tf.models.runtime import Runtime, choose_runtime
from tfrecords_tools import files
from tfrecords_tools.errors import UserError

NAME = "model"
FORMAT_VERSION = 1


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
        try:
            values = json.loads(path.read_text(encoding="utf-8"))
            if (version := values.pop("format_version")) > FORMAT_VERSION:
                raise UserError(
                    f"{model_dir} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade mlcls-tf."
                )
            values["classes"] = tuple(values["classes"])
            values["architecture"] = Architecture(**values["architecture"])
            values["validation"] = Validation(**values["validation"])
            values["decisions"] = {k: Decision.from_json(v) for k, v in values["decisions"].items()}
            return cls(model_dir, **values)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise arrays.DamagedFileError(f"{path} is damaged: {error!r}") from error

    def write(self, network: Network, history: dict[str, np.ndarray]) -> None:
        """Replaces `model/` whole."""
        values = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        values["decisions"] = {name: each.to_json() for name, each in self.decisions.items()}
        del values["model_dir"]
        with files.replacing(self.model_dir / NAME) as scratch:
            arrays.save(scratch / "weights.npz", network.get_weights())
            arrays.save(scratch / "history.npz", history)
            files.write_text(scratch / "model.json", json.dumps(values, indent=1) + "\n")

    @functools.cached_property
    def history(self) -> dict[str, np.ndarray]:
        """The validation `rows` with their `states` and scores, and the `seen` images' digests."""
        return arrays.load(self.model_dir / NAME / "history.npz")

    @property
    def seen(self) -> set[str]:
        """The digests of every image that the weights have trained on."""
        return set(self.history["seen"].astype(str).tolist())

    def weights(self) -> dict[str, np.ndarray]:
        """By the names of `Network.named_weights`."""
        return arrays.load(self.model_dir / NAME / "weights.npz")

    def network(self, runtime: Runtime | None = None) -> Network:
        """The trained network; by default, built to run fastest here."""
        network = Network(self.architecture, runtime or choose_runtime(self.architecture.trunk))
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
    return (model_dir / NAME / "weights.npz").exists() and (
        model_dir / NAME / "model.json"
    ).exists()
