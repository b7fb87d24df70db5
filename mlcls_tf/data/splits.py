"""Which images train the weights, and which fit the thresholds."""

import dataclasses
from collections.abc import Collection

import numpy as np

from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.near_copies import declared_families
from mlcls_tf.jobs.config import SCRATCH_TRUNK, VGG_TRUNK, TrainConfig, split_names
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import PRESENT, UNKNOWN

VALIDATION = "val"

_MOST_FOR_FOLDS = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Rows of `examples`, by their use.

    Attributes:
        splits: The sum of splits that `examples` holds.
        examples: The training split, and the source's validation split if that is used.
        train: What the final weights see.
        validation: What is scored by weights that did not train on it.
        folds: Parts of `validation`, each scored by a head trained on the rest. Empty if the
            final weights score it.
        split: The source's name for the validation rows, or None where we chose them.
    """

    splits: str
    examples: Examples
    train: np.ndarray
    validation: np.ndarray
    folds: tuple[np.ndarray, ...] = ()
    split: str | None = None

    @property
    def note(self) -> str:
        """Where the validation scores come from."""
        if self.folds:
            return f"Validation is out of fold: {len(self.folds)} heads each scored unseen images."
        if self.split:
            return f"The split {self.split} was not trained on."
        return "A tenth of the training split was held out."


def plan_splits(
    config: TrainConfig, records: Records, seen: Collection[str] = (), trunk_saw_them: bool = False
) -> Plan:
    """Chooses the validation data. It depends on the data alone, never on --seed.

    Args:
        config: The run's flags.
        records: Its data.
        seen: Digests of the images that a warm start's weights have trained on.
        trunk_saw_them: Whether that training went below the neck, so that a new head is no cure.
    """
    trained = split_names(config.train_split)
    split = config.val_split
    if split is None and VALIDATION in records.splits:
        split = VALIDATION
    if split and not set(split_names(split)) & set(trained):
        splits = f"{config.train_split}+{split}"
        examples = records.examples(splits)
        count = sum(records.splits[name] for name in trained)
        train = _with_labels(examples, np.arange(count), config.train_split)
        used = {*seen, *(examples.digests[row] for row in train)}
        validation = _unseen(examples, np.arange(count, len(examples)), used)
        if (examples.states[validation] == PRESENT).any():
            return Plan(splits, examples, train, validation, split=split)
        print(f"The split {split} has no labelled image that is new to the weights: not using it.")

    examples = records.examples(config.train_split)
    rows = _with_labels(examples, np.arange(len(examples)), config.train_split)
    folds = config.folds
    if folds is None:
        is_cheap = config.trunk not in (SCRATCH_TRUNK, VGG_TRUNK) and len(rows) <= _MOST_FOR_FOLDS
        is_cheap &= not (config.epochs or config.annotator_epochs or config.head_epochs == 0)
        folds = (5 if len(rows) < 300 else 3) if is_cheap and not trunk_saw_them else 0
    if folds and trunk_saw_them:
        raise UserError("--folds cannot be used: the trunk of --init_from has trained on images.")

    pool = examples.subset(rows)
    parts = assign_folds(
        pool.states, declared_families(pool.groups, pool.digests), folds or 10, seed=0
    )
    if folds:
        held = tuple(rows[parts == part] for part in np.unique(parts))
        return Plan(config.train_split, examples, rows, rows, held)
    used = {examples.groups[row] for row in rows if examples.digests[row] in seen} - {""}
    tenth = _unseen(examples, rows[parts == parts.min()], seen)
    held_out = tenth[[examples.groups[row] not in used for row in tenth]]
    if not len(held_out):
        raise UserError(
            "--init_from has trained on the images that would fit the thresholds. Add new images, "
            "or train without it."
        )
    return Plan(config.train_split, examples, np.setdiff1d(rows, held_out), held_out)


def default_eval_split(records: Records, trained: Collection[str] = ()) -> str:
    """`test` where that has labels and is not trained on, else the validation data."""
    has_test = "test" in records.splits and "test" not in trained
    return "test" if has_test and (records.examples("test").states != UNKNOWN).any() else VALIDATION


def _with_labels(examples: Examples, rows: np.ndarray, split: str) -> np.ndarray:
    if not (examples.states[rows] == PRESENT).any():
        raise UserError(f"No class is present in any image of {split}: there is nothing to learn.")
    return rows[(examples.states[rows] != UNKNOWN).any(axis=1)]


def _unseen(examples: Examples, rows: np.ndarray, digests: Collection[str]) -> np.ndarray:
    return rows[[examples.digests[row] not in digests for row in rows]]
