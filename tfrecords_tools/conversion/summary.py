"""The counts and repairs of a conversion."""

import collections
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecords_tools.records.keys import Record
from tfrecords_tools.records.states import PRESENT, UNKNOWN
from tfrecords_tools.sources.findings import Findings

SUMMARY_NAME = "summary.json"
_NAMES_SHOWN = 3


class Tally:
    """Counts records as they pass, and notes the images that two splits share."""

    def __init__(self, classes: Sequence[str], findings: Findings) -> None:
        self._classes = classes
        self._findings = findings
        self._counts: dict[str, collections.Counter[str]] = {}
        self._positives = np.zeros(len(classes), int)
        self._ids: set[tuple[str, str]] = set()
        self._first_seen: dict[str, tuple[str, str]] = {}
        self._group_splits: dict[str, str] = {}

    def add(self, split: str, record: Record) -> None:
        """Counts one record of `split`."""
        present, unknown = record.states == PRESENT, np.count_nonzero(record.states == UNKNOWN)
        self._positives += present
        self._counts.setdefault(split, collections.Counter()).update(
            images=1,
            labels=int(np.count_nonzero(present)),
            unknown_labels=int(unknown),
            boxes=len(record.boxes),
            difficult_boxes=int(np.count_nonzero(record.boxes[:, 5])),
            unlabelled_images=int(unknown == len(self._classes)),
        )
        place, name = (split, record.source_id), f"{split}/{record.source_id}"
        if place in self._ids:
            self._findings.problem(name, "two images of one split have this id. Rename one.")
        self._ids.add(place)
        first = self._first_seen.setdefault(record.digest, place)
        if first[0] != split:
            kind = "same image in two splits, which inflates scores"
            self._findings.repair(kind, f"{'/'.join(first)} = {name}")
        elif first != place:
            self._findings.repair("same image twice in a split", f"{'/'.join(first)} = {name}")
        if record.group and self._group_splits.setdefault(record.group, split) != split:
            self._findings.repair("image of a group that is in another split too", name)

    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return {
            "splits": {split: dict(counts) for split, counts in self._counts.items()},
            "images_per_class": dict(zip(self._classes, self._positives.tolist(), strict=True)),
            "repairs": {
                kind: {"count": len(places), "where": places}
                for kind, places in self._findings.repairs.items()
            },
        }


def describe(summary: dict[str, Any]) -> str:
    """A few lines for the terminal. The file has every name."""
    classes = list(summary["images_per_class"])
    lines = [f"  classes: {len(classes):,} ({_some(classes, 8)})"]
    for split, counts in summary["splits"].items():
        parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count]
        # A source that names no split is stored as `train`, even one that is there to be scored.
        heading = "in all" if list(summary["splits"]) == ["train"] else split
        lines.append(f"  {heading}: {', '.join(parts)}")
    for kind, repair in summary["repairs"].items():
        places = _some(list(dict.fromkeys(repair["where"])), _NAMES_SHOWN)
        lines.append(f"  {kind}: {repair['count']:,} ({places})")
    encoding = sys.stdout.encoding or "utf-8"  # A console may be unable to show some names.
    return "\n".join(lines).encode(encoding, "backslashreplace").decode(encoding)


def _some(names: list[str], count: int) -> str:
    return ", ".join(names[:count] + ["..."] * (len(names) > count))
