"""MODEL_DIR while it trains: whose it is, and whether a command may go on in it."""

import contextlib
import csv
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlcls_tf.data.split_names import VALIDATION
from mlcls_tf.data.splits import Plan
from mlcls_tf.jobs.config import RunOptions, TrainConfig
from mlcls_tf.jobs.labelling.folder import FLAGS_NAME, LABELS_NAME, WORK_NAME, LabelFolder
from mlcls_tf.model import folder as model_folder
from mlcls_tf.model.folder import StoredModel
from tfrecords_tools.base import files, text
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError

# Flags that may differ between workers: places, and what the chief alone acts on.
LOCAL_FLAGS = {field.name for field in dataclasses.fields(RunOptions)} | {"overwrite", "profile"}
# Flags that no checkpoint depends on, or whose effect is compared instead, as the data's is.
_FREE = LOCAL_FLAGS | {
    "eval_split",
    "folds",
    "fusion",
    "precision",
    "checkpoint_seconds",
    "second_size",
}
# These change a second head at most, whose checkpoints know what it was taught.
_FREE |= {"names", "missing_labels"}
_FREE |= {"time_limit"}  # It only chooses other flags.
_PATHS = ("trunk", "vgg_weights", "init_from", "unlabelled")
_MAY_GROW = ("head_epochs", "epochs", "annotator_epochs")
_SPLITS_NAME, _PREVIOUS_MARK = "splits.csv", ".previous"
# What describes one model, and must not stay beside the next.
_RESULTS = (model_folder.SUMMARY_NAME, "eval", "saved_model", "model.tflite", "model.onnx")
# Everything that a run may replace or remove. Labels are never among it.
_WRITTEN = (*_RESULTS, model_folder.NAME, model_folder.RUN_NAME, FLAGS_NAME, _SPLITS_NAME)
_WRITTEN_FOLDERS = ("checkpoints", "logs", "eval", "previous")


def flags_digest(config: TrainConfig) -> str:
    """Of the flags on which all the workers of a run must agree."""
    shared = {
        name: value for name, value in vars(config).items() if name not in {*LOCAL_FLAGS, *_PATHS}
    }
    return hashlib.sha256(json.dumps(shared, sort_keys=True).encode()).hexdigest()


class RunFolder:
    """The paths in a model folder, and the rules for resuming in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.logs = path / "checkpoints", path / "logs"
        # The copy of --init_from, so that resuming does not depend on what became of that folder.
        self.initial = self.checkpoints / "initial"
        self.evaluations, self.saved_model = path / "eval", path / "saved_model"
        self.previous = path / "previous"
        self.splits, self.summary = path / _SPLITS_NAME, path / model_folder.SUMMARY_NAME
        self.identity_file = path / model_folder.RUN_NAME
        self.names_choice = self.checkpoints / "names.json"
        self.search = path / ".search.json"  # A search precedes the claim on the folder.
        self._has_begun = False

    def check_is_ours(self, config: TrainConfig) -> None:
        """Refuses a folder with files other than a run's and labels, even with --overwrite."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise UserError(f"--model_dir={self.path} is a file. Give a new folder.")
        # Other tools write a run.json too, so a damaged one counts only beside our flags.
        is_run = self._stored() or (
            self.identity_file.exists() and (self.path / FLAGS_NAME).exists()
        )
        if is_run or model_folder.holds_model(self.path):
            model_folder.check_no_links(self.path, *_WRITTEN_FOLDERS)
            return
        ours = [path_of(each).resolve() for each in (config.records_dir, config.cache_dir) if each]
        # A folder that the label command made may have gained copies of the labels, and the like.
        is_labelled_here = LabelFolder(self.path).notes.exists()
        for entry in self.path.resolve().iterdir():
            if entry.name.startswith(".") or entry.name in (LABELS_NAME, WORK_NAME):
                continue
            if is_labelled_here:
                if entry.name in (*_WRITTEN, *_WRITTEN_FOLDERS):
                    raise UserError(
                        f"{entry} is not a training run's, and is in its way. Rename it."
                    )
            elif not any(each.is_relative_to(entry) for each in ours):
                raise UserError(
                    f"--model_dir={self.path} holds files that are not a training run's, such as "
                    f"{entry.name}. Give a new or empty folder."
                )

    def identity(
        self, config: TrainConfig, plan: Plan, classes: tuple[str, ...], trunk_digest: str | None
    ) -> dict[str, Any]:
        """Everything that the checkpoints depend on. A digest of None matches any."""
        flags = {name: value for name, value in vars(config).items() if name not in _FREE}
        data = hashlib.sha256(json.dumps([plan.examples.fingerprint(), classes]).encode())
        return {
            "flags": flags,
            "images": len(plan.examples),
            "data": data.hexdigest(),
            "trunk": trunk_digest,
        }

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
        if identity["trunk"] not in (None, stored.get("trunk", identity["trunk"])):
            found.append("the pretrained weights of the trunk have changed")
        for name, value in identity["flags"].items():
            if name == "head_epochs" and stored["images"] != identity["images"]:
                continue  # Its default follows the data, whose change is named already.
            old = stored["flags"].get(name, getattr(TrainConfig, name))
            if value != old and not (name in _MAY_GROW and isinstance(old, int) and value > old):
                found.append(f"--{name} was {old}, and is now {value}")
        return found

    def begin(
        self, config: TrainConfig, identity: dict[str, Any], parent: StoredModel | None, plan: Plan
    ) -> None:
        """Claims the folder. An earlier `model/` stays until the new one replaces it.

        The new identity is written once the old checkpoints are gone. From then on the command
        finds no difference, so it resumes even with --overwrite.
        """
        for partial in self.path.glob(f"{files.PARTIAL}*"):
            if files.target_of(partial).name != LABELS_NAME:  # The page may be saving an answer.
                files.remove(partial)
        for folder in (self.checkpoints, self.evaluations):
            files.remove_partials(folder)
        differences = self.differences(identity)
        if differences and self.has_work() and not config.overwrite:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. Pass --overwrite to "
                f"replace it, or give a new --model_dir, with --init_from={self.path} to start "
                "from its weights."
            )
        if differences or any(
            identity["flags"][name] != self._stored()["flags"][name] for name in _MAY_GROW
        ):
            self.retire_results()
        if differences:
            files.discard(self.checkpoints)
            files.discard(self.logs)
        self._has_begun = True
        files.write_text(self.identity_file, json.dumps(identity, indent=2) + "\n")
        flags = {**vars(config), "overwrite": None}
        lines = [f"--{name}={value}\n" for name, value in flags.items() if value is not None]
        files.write_text(self.path / FLAGS_NAME, "".join(lines))
        if parent and parent.model_dir != self.initial:
            parent.copy_to(self.initial)
        self._write_splits(plan)

    def has_work(self) -> bool:
        """Whether anything has been trained here."""
        return model_folder.holds_model(self.path) or self.has_checkpoints()

    def is_from_earlier_release(self) -> bool:
        """Whether a release without the class names began this run, which goes on as it began."""
        return self.has_checkpoints() and not self.names_choice.exists()

    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("*/[!.]*.npz"))

    def retire_results(self) -> None:
        """Makes way for a new model. A finished one is first copied, whole, to `previous/`."""
        if model_folder.holds_model(self.path) and not model_folder.is_unfinished(self.path):
            if self.previous.exists() and not (self.previous / _PREVIOUS_MARK).exists():
                raise UserError(
                    f"{self.previous} is in the way of the last model's copy. Rename it."
                )
            with files.replacing(self.previous) as scratch:
                scratch.mkdir()
                (scratch / _PREVIOUS_MARK).touch()
                for name in (model_folder.NAME, *_RESULTS, FLAGS_NAME, _SPLITS_NAME):
                    if (self.path / name).is_dir():
                        shutil.copytree(self.path / name, scratch / name, symlinks=True)
                    elif (self.path / name).exists():
                        shutil.copyfile(self.path / name, scratch / name)
        for name in _RESULTS:
            files.discard(self.path / name)

    @contextlib.contextmanager
    def abandoning_on_failure(self) -> Iterator[None]:
        """After a failure, takes back what `begin` wrote, unless there is work to resume."""
        try:
            yield
        except BaseException:
            if self._has_begun and not self.has_work():
                flags = self.path / FLAGS_NAME
                for path in (self.checkpoints, self.logs, self.splits, flags, self.identity_file):
                    files.remove(path)
            raise

    def _write_splits(self, plan: Plan) -> None:
        uses = dict.fromkeys(plan.train.tolist(), "train")
        uses |= dict.fromkeys(plan.validation.tolist(), VALIDATION)
        for fold, rows in enumerate(plan.folds, start=1):
            uses |= dict.fromkeys(rows.tolist(), f"fold{fold}")
        table = [(text.csv_cell(plan.examples.ids[row]), uses[row]) for row in sorted(uses)]
        with (
            files.replacing(self.splits) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file, lineterminator="\n").writerows([("image", "split"), *table])

    def _stored(self) -> dict[str, Any]:
        """The identity of the run that is here, or nothing if missing, damaged or not ours."""
        try:
            stored = json.loads(self.identity_file.read_bytes())
        except (OSError, ValueError):
            return {}
        match stored:
            case {"flags": dict(), "images": int(), "data": str()}:
                return stored
        return {}
