"""Which images train the weights, and which fit the thresholds."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.seen import Seen
from mlcls_tf.data.split_names import VALIDATION, split_names
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import PRESENT, UNKNOWN

_MOST_FOR_FOLDS = 10_000
_MOST_UNLABELLED = 6000  # More would cost time, and teach no more.


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Rows of `examples`, by their use.

    Attributes:
        examples: The training split, and the source's validation split if that is used.
        train: What the final weights see.
        validation: What is scored by weights that trained neither on it nor on its near copies.
        folds: Parts of `validation`, each scored by a head trained on the rest of `train`. Empty
            if the final weights score it.
        chances: float32 [N, C] or None. Where one is not NaN, training takes it as the chance that
            the class is present, in place of the example's state.
        splits: The sum of splits that `examples` holds.
        split: The source's name for the validation rows, or None where we chose them.
        left_out: How many of that split's images are too like a training image to be used.
        unlabelled: Images without labels, which the class names may tag for training.
        families: A number for each row, which near copies share. None if they were not sought.
        fold_chances: Each fold's own `chances`, where a trained head helped to give them.
    """

    examples: Examples
    train: np.ndarray
    validation: np.ndarray
    folds: tuple[np.ndarray, ...] = ()
    chances: np.ndarray | None = None
    splits: str = ""
    split: str | None = None
    left_out: int = 0
    unlabelled: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    families: np.ndarray | None = None
    fold_chances: tuple[np.ndarray, ...] = ()

    def joined(self, parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The results of each fold, as results for `validation`."""
        order = np.argsort(np.concatenate(self.folds))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    @property
    def note(self) -> str:
        """Where the validation scores come from."""
        if not len(self.train) and not self.split:
            return "There are no labels, so the thresholds come from the class names."
        if self.folds:
            return (
                f"For validation, each image is scored by one of {len(self.folds)} heads that did "
                "not train on it."
            )
        if not self.split:
            return "A tenth of the training split was held out for validation."
        return f"The split {self.split} is used for validation" + (
            f", less {self.left_out:,} images that are related to training images."
            if self.left_out
            else "."
        )


def plan_splits(
    records: Records,
    cache_dir: Path,
    train_split: str = "train",
    val_split: str | None = None,
    folds: int | None = None,
    seen: Seen | None = None,
) -> Plan:
    """Chooses the validation data. It depends on the data alone, never on a seed.

    Args:
        records: The data.
        cache_dir: Where the signatures that find near copies are kept.
        train_split: A split, or a sum of splits.
        val_split: The split for validation. Default: `val`, if there is one that is not trained on.
        folds: Without such a split: how many folds, or 0 to hold out a tenth. Default: by size.
        seen: The images that a warm start's weights have trained on. Folds train new heads, so
            they may score those.
    """
    trained, seen = split_names(train_split), seen or Seen()
    split = val_split or (VALIDATION if VALIDATION in records.splits else None)
    if split and not set(split_names(split)) & set(trained):
        splits = f"{train_split}+{split}"
        examples, count = records.examples(splits), sum(records.splits[name] for name in trained)
        train = _with_labels(examples, np.arange(count), train_split)
        families, untouched = _relations(examples, cache_dir, seen)
        validation = untouched(np.arange(count, len(examples)), train)
        if (examples.states[validation] == PRESENT).any():
            left_out = len(examples) - count - len(validation)
            plan = Plan(examples, train, validation, splits=splits, families=families)
            return dataclasses.replace(plan, split=split, left_out=left_out)
        print(f"The split {split} is not used: it has no tagged image that is new to the model.")

    examples = records.examples(train_split)
    rows = _with_labels(examples, np.arange(len(examples)), train_split)
    if not len(rows):  # Nothing can be validated, but the report shows how these are tagged.
        return Plan(examples, rows, _at_most(np.arange(len(examples))), splits=train_split)
    if folds is None:
        folds = 0 if len(rows) > _MOST_FOR_FOLDS else 5 if len(rows) < 300 else 3
    families, untouched = _relations(examples, cache_dir, seen)
    parts = assign_folds(examples.states[rows], families[rows], folds or 10, seed=0)
    if folds:
        held = tuple(rows[parts == part] for part in np.unique(parts))
        return Plan(examples, rows, rows, held, splits=train_split, families=families)
    held_out = untouched(rows[parts == parts.min()], rows[:0])
    if not len(held_out):
        raise UserError(
            "--init_from has trained on the images that would fit the thresholds. Add new images, "
            "or train without it."
        )
    train = np.setdiff1d(rows, held_out)
    return Plan(examples, train, held_out, splits=train_split, families=families)


def with_unlabelled(plan: Plan, more: Examples | None, cache_dir: Path) -> Plan:
    """The plan with its own unlabelled images and some `more`, which follow its examples.

    Those related to a labelled validation image are left out, as its score must be held out.
    """
    examples = plan.examples
    if more:
        known = set(examples.digests)
        more = more.subset(row for row, each in enumerate(more.digests) if each not in known)
        joined: dict = {name: [*each, *vars(more)[name]] for name, each in vars(examples).items()}
        joined |= {name: np.array(joined[name]) for name in ("states", "sizes")}
        examples = Examples(**joined)
    is_unlabelled = (examples.states == UNKNOWN).all(axis=1)
    rows, judged = np.flatnonzero(is_unlabelled), plan.validation[~is_unlabelled[plan.validation]]
    rows = _at_most(np.setdiff1d(rows, plan.validation) if len(judged) else rows)
    if len(rows) and len(judged):
        held_out, candidates = examples.subset(judged), examples.subset(rows)
        seen = Seen().plus(held_out, near_copies.signatures(held_out, cache_dir))
        rows = rows[~seen.related(candidates, near_copies.signatures(candidates, cache_dir))]
    return dataclasses.replace(plan, examples=examples, unlabelled=rows, families=None)


def leaked(plan: Plan, cache_dir: Path) -> np.ndarray:
    """bool, for each validation row: whether the weights that score it train on a near copy.

    That happens only where a family is too large to stay whole, as in a set that is all one video.
    """
    found = np.zeros(len(plan.examples), bool)
    if len(plan.train):
        signatures = near_copies.signatures(plan.examples, cache_dir)
        for held_out in plan.folds or [plan.validation]:
            others = signatures[np.setdiff1d(plan.train, held_out)]
            found[held_out] = near_copies.copies_of(signatures[held_out], others)
    return found[plan.validation]


def default_eval_split(records: Records, trained: Collection[str] = ()) -> str:
    """`test` where that has labels and is not trained on, else the validation data."""
    has_test = "test" in records.splits and "test" not in trained
    return "test" if has_test and (records.examples("test").states != UNKNOWN).any() else VALIDATION


def _relations(
    examples: Examples, cache_dir: Path, seen: Seen
) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    """Each row's family, and a filter for the rows whose family neither trains nor was seen."""
    signatures = near_copies.signatures(examples, cache_dir)
    families = near_copies.families(signatures, examples.groups, examples.digests)
    spoilt = families[seen.related(examples, signatures)]
    return families, lambda rows, train: rows[~np.isin(families[rows], [*spoilt, *families[train]])]


def _with_labels(examples: Examples, rows: np.ndarray, split: str) -> np.ndarray:
    labelled = rows[(examples.states[rows] != UNKNOWN).any(axis=1)]
    if len(labelled) and not (examples.states[labelled] == PRESENT).any():
        raise UserError(f"No class is present in any image of {split}: there is nothing to learn.")
    return labelled


def _at_most(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_UNLABELLED])
