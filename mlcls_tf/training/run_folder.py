"""MODEL_DIR while it trains: whose it is, and whether a command may go on in it."""

import dataclasses
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from mlcls_tf.config import RunOptions, TrainConfig
from mlcls_tf.serving import model_folder
from mlcls_tf.training.splits import Plan
from tfrecords_tools import files
from tfrecords_tools.cli import path_of
from tfrecords_tools.errors import UserError

# Flags that no checkpoint depends on, or whose effect is compared instead, as the data's is.
_FREE = {field.name for field in dataclasses.fields(RunOptions)} | {
    "eval_split", "folds", "fusion", "precision", "checkpoint_seconds", "overwrite", "profile"
}  # fmt: skip
_MAY_GROW = ("head_epochs", "epochs", "annotator_epochs")


class RunFolder:
    """The paths in a model folder, and the rules for resuming in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.logs = path / "checkpoints", path / "logs"
        # The copy of --init_from, so that resuming does not depend on what became of that folder.
        self.initial = self.checkpoints / "initial"
        self._identity = path / "run.json"

    def check_is_ours(self, config: TrainConfig) -> None:
        """Refuses a folder that holds someone's files. Not even --overwrite changes that."""
        if not self.path.exists() or self._identity.exists() or model_folder.holds_model(self.path):
            return
        if not self.path.is_dir():
            raise UserError(f"--model_dir={self.path} is a file. Give a new folder.")
        ours = [path_of(each).resolve() for each in (config.records_dir, config.cache_dir) if each]
        for entry in self.path.resolve().iterdir():
            if not entry.name.startswith(".") and not any(
                each.is_relative_to(entry) for each in ours
            ):
                raise UserError(
                    f"--model_dir={self.path} holds files that are not a training run's, such as "
                    f"{entry.name}. Give a new or empty folder."
                )

    def identity(self, config: TrainConfig, plan: Plan, classes: tuple[str, ...]) -> dict[str, Any]:
        """What the checkpoints follow from."""
        flags = {name: value for name, value in vars(config).items() if name not in _FREE}
        data = hashlib.sha256(json.dumps([plan.examples.fingerprint(), classes]).encode())
        return {"flags": flags, "images": len(plan.examples), "data": data.hexdigest()}

    def started_from(self, init_from: str) -> bool:
        """Whether the run that is here keeps a copy of that warm start."""
        stored = self._stored().get("flags", {})
        return stored.get("init_from") == init_from and model_folder.holds_model(self.initial)

    def differences(self, identity: dict[str, Any]) -> list[str]:
        """What keeps a run with this identity from going on with the one that is here."""
        stored = self._stored()
        if not stored:
            return ["its run.json is missing or damaged"]
        found = []
        if stored["data"] != identity["data"]:
            found.append(
                f"the data has changed (images, labels, boxes or classes; {stored['images']:,} "
                f"images then, {identity['images']:,} now)"
            )
        for name, value in identity["flags"].items():
            old = stored["flags"].get(name, getattr(TrainConfig, name))
            if value < old if name in _MAY_GROW else value != old:
                found.append(f"--{name} was {old}, and is now {value}")
        return found

    def begin(self, config: TrainConfig, identity: dict[str, Any], init_from: Path | None) -> None:
        """Claims the folder. An overwritten run's model stays until the new one replaces it."""
        files.remove_partials(self.checkpoints)
        for partial in self.path.glob(".partial-*"):
            files.remove(partial)
        if differences := self.differences(identity):
            has_work = model_folder.holds_model(self.path) or any(self.checkpoints.glob("*/*.npz"))
            if has_work and not config.overwrite:
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(differences)}. Pass --overwrite to "
                    f"replace it, or give a new --model_dir, with --init_from={self.path} to start "
                    "from its weights."
                )
            files.remove(self.checkpoints)
            files.remove(self.logs)
        files.write_text(self._identity, json.dumps(identity, indent=2) + "\n")
        flags = {**vars(config), "overwrite": None}
        lines = [f"--{name}={value}\n" for name, value in flags.items() if value is not None]
        files.write_text(self.path / "resolved.flags", "".join(lines))
        if init_from and init_from != self.initial:
            with files.replacing(self.initial / model_folder.NAME) as scratch:
                shutil.copytree(init_from / model_folder.NAME, scratch)

    def _stored(self) -> dict[str, Any]:
        try:
            return json.loads(self._identity.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return {}
