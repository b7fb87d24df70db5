"""A comparison of two models in words, as a table and in files."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.metrics.paired import Answers, Difference, Paired
from mlcls_tf.metrics.support import LEAST_IMAGES
from mlcls_tf.metrics.wording import counted, listed, percent
from tfrecords_tools.base import text
from tfrecords_tools.records.states import PRESENT, UNKNOWN

_NAMES = {"ap": "mAP", "f1": "macro F1"}
_SAME_WITHIN = 0.05  # Models are called about as good only if no larger difference is likely.
_MOST_ROWS = 30
_SENTENCES = {
    "better": "The new model is better",
    "worse": "The new model is worse",
    "mixed": "The new model is better in one figure and worse in the other",
    "same": "The two models are about as good",
    "too_few": "Too few photos to tell which model is better",
}


def verdict(paired: Paired) -> str:
    """One of `better`, `worse`, `mixed`, `same` and `too_few`."""
    figures = paired.overall.values()
    if directions := {each.direction for each in figures} - {0}:
        return "mixed" if len(directions) > 1 else "better" if 1 in directions else "worse"
    reach = max((max(-each.low, each.high) for each in figures), default=1)
    return "same" if reach <= _SAME_WITHIN else "too_few"


def verdict_line(paired: Paired) -> str:
    """The verdict, with the figures that it rests on."""
    sentence, photos = _SENTENCES[verdict(paired)], counted(paired.images, "photo")
    if not paired.images:
        return f"{sentence}: no labelled photo has a held-out score from both."
    if not paired.overall:
        return (
            f"{sentence}: of the {photos} held out from both, no class is in {LEAST_IMAGES} and "
            f"absent from {LEAST_IMAGES}."
        )
    figures = ", ".join(
        f"{_NAMES[name]} {percent(each.old)} to {percent(each.new)} ({_change(each)})"
        for name, each in paired.overall.items()
    )
    return f"{sentence}: {figures}, on {photos} held out from both."


def class_lines(paired: Paired, classes: Sequence[str]) -> list[str]:
    """A table of the classes, the largest loss of AP first, and those that clearly changed."""
    if not paired.classes:
        return []
    changes = {at: each["ap"].new - each["ap"].old for at, each in paired.classes.items()}
    shown = sorted(changes, key=lambda at: -abs(changes[at]))[:_MOST_ROWS]
    width = max(len("class"), *(len(classes[at]) for at in shown))
    row = f"{{:{width}}}  {{:>7}}" + "  {:>6}  {:>6}  {:24}" * 2
    heads = (head for name in ("AP", "F1") for head in (f"old {name}", f"new {name}", "change"))
    lines = [row.format("class", "photos", *heads).rstrip()]
    for at in sorted(shown, key=changes.__getitem__):
        figures = paired.classes[at].values()
        cells = (c for each in figures for c in (*map(percent, each[:2]), _change(each)))
        lines.append(row.format(classes[at], f"{paired.positives[at]:,}", *cells).rstrip())
    if len(shown) < len(changes):
        lines.append(f"These are the {len(shown)} of {len(changes):,} classes that changed most.")
    lines += ["Figures are in percent, and each change has its 95% interval in brackets.", ""]
    for word, direction in (("better", 1), ("worse", -1)):
        for name in _NAMES:
            found = [at for at, each in paired.classes.items() if each[name].direction == direction]
            if found:
                lines.append(f"Clearly {word} in {name.upper()}: {_names(classes, found)}.")
    if rare := [at for at in range(len(classes)) if at not in paired.classes]:
        lines.append(f"Left out, with too few photos to judge: {_names(classes, rare)}.")
    return lines


def summary(paired: Paired, classes: Sequence[str]) -> dict[str, Any]:
    """The content of comparison.json."""

    def plain(figures: dict[str, Difference]) -> dict[str, Any]:
        return {name: each._asdict() for name, each in figures.items()}

    return {
        "verdict": verdict(paired),
        "images": paired.images,
        "overall": plain(paired.overall),
        "classes": {
            name: {"positives": int(paired.positives[at]), **plain(paired.classes.get(at, {}))}
            for at, name in enumerate(classes)
        },
    }


def write_flips(
    path: Path,
    ids: Sequence[str],
    classes: Sequence[str],
    states: np.ndarray,
    old: Answers,
    new: Answers,
) -> tuple[int, int]:
    """Lists each known label on which the models disagree: new mistakes first, the largest first.

    Returns how many labels the new model fixed, and how many it broke.
    """
    cells = np.nonzero((old.labels != new.labels) & (states != UNKNOWN))
    present, before, after = states[cells] == PRESENT, old.scores[cells], new.scores[cells]
    fixed = new.labels[cells] == present
    order = np.lexsort((-np.abs(after - before), fixed))
    table = (
        (text.csv_cell(ids[row]) for row in cells[0][order].tolist()),
        (text.csv_cell(classes[column]) for column in cells[1][order].tolist()),
        np.where(present[order], "present", "absent").tolist(),
        np.where(fixed[order], "fixed", "broken").tolist(),
        *(each[order].astype(float).round(4).tolist() for each in (before, after)),
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["image", "class", "label", "change", "old_score", "new_score"])
        writer.writerows(zip(*table, strict=True))
    return int(fixed.sum()), int((~fixed).sum())


def _change(figure: Difference) -> str:
    change, low, high = (100 * each for each in (figure.new - figure.old, figure.low, figure.high))
    return f"{change:+z.1f} [{low:+z.1f}, {high:+z.1f}]"


def _names(classes: Sequence[str], columns: Sequence[int]) -> str:
    return listed(classes[at] for at in columns)
