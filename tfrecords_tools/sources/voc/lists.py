"""The lists in VOC's `ImageSets/Main`: which images make a split, and which hold a class."""

import dataclasses
import re
from pathlib import Path

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.text_files import read_start, read_text

_CLASS_ROW = re.compile(r"^(.*\S)[ \t]+(-1|0|\+?1)$", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*#(?:[ \t#].*)?$", re.MULTILINE)
# PaddleDetection's lists give an image and its XML file on each line.
_PAIR = re.compile(r"^(.+?\.\w{3,4})[ \t]+.+\.xml$", re.MULTILINE | re.IGNORECASE)
_USUAL_SPLITS = ("train", "val", "test", "trainval", "default")


@dataclasses.dataclass
class Lists:
    """The lists of one `ImageSets` folder.

    Attributes:
        splits: For each split, its ids in order, each with the file that names it.
        class_splits: The same, as the per-class lists' names and rows imply it.
        labels: For each class and id, 1 (present), 0 (unknown) or -1 (absent).
    """

    splits: dict[str, dict[str, Path]] = dataclasses.field(default_factory=dict)
    class_splits: dict[str, dict[str, Path]] = dataclasses.field(default_factory=dict)
    labels: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)


def is_pair_list(path: Path) -> bool:
    """Whether the file is a split's list of images and XML files, which may be in any folder."""
    if path.suffix.lower() != ".txt" or _split_of(path) not in _USUAL_SPLITS:
        return False
    return any(map(_PAIR.match, map(str.strip, read_start(path).splitlines())))


def read_lists(paths: list[Path], findings: Findings) -> Lists:
    """Tells split lists from per-class lists by their rows, and resolves `trainval`."""
    lists = Lists()
    known = {*_USUAL_SPLITS, *(canonical_split(path.stem) for path in paths)}
    for path in paths:
        text = ""  # An unreadable list is a problem, and then counts as empty.
        with findings.collecting():
            text = read_text(path)
        lines = list(filter(None, map(str.strip, _COMMENT.sub("", text).splitlines())))
        if lines and _PAIR.match(lines[0]):
            lines = [_PAIR.sub(r"\1", line) for line in lines]
        rows = _CLASS_ROW.findall("\n".join(lines))
        name, _, suffix = path.stem.rpartition("_")
        split = _split_of(path)
        if name and canonical_split(suffix) in known and (rows or not lines):
            _add_class(lists, name, canonical_split(suffix), rows, path, findings)
        elif rows and len(rows) == len(lines) and split not in _USUAL_SPLITS:
            _add_class(lists, path.stem, "train", rows, path, findings)
        else:
            ids = dict.fromkeys(lines, path)
            if len(ids) < len(lines):
                findings.repair("list with repeated ids, each read once", path)
            if ids:
                lists.splits.setdefault(split, {}).update(ids)
            continue
        if len(rows) < len(lines):
            line = next(line for line in lines if not _CLASS_ROW.match(line))
            findings.problem(path, f"the row {line[:60]!r} should be an id, then 1, 0 or -1.")
    if 1 not in lists.labels.get("background", {}).values():  # CVAT adds it to every export.
        lists.labels.pop("background", None)
    for splits in (lists.splits, lists.class_splits):
        _resolve_sums(splits)
    return lists


def _split_of(path: Path) -> str:
    return canonical_split(path.stem.removesuffix("_list"))


def _add_class(
    lists: Lists, name: str, split: str, rows: list[tuple[str, str]], path: Path, findings: Findings
) -> None:
    labels = lists.labels.setdefault(name, {})
    for image_id, text in rows:
        value = int(text)
        if labels.setdefault(image_id, value) != value:
            findings.problem(path, f"{image_id} has two different labels for {name!r}. Keep one.")
    if rows:
        lists.class_splits.setdefault(split, {}).update((row[0], path) for row in rows)


def _resolve_sums(splits: dict[str, dict[str, Path]]) -> None:
    """Removes `trainval` and CVAT's `default`. Images that only they list go to `train`."""
    for name in ("trainval", "default"):
        ids = splits.pop(name, {})
        named = splits.get("train", {}).keys() | splits.get("val", {}).keys()
        if rest := {image_id: path for image_id, path in ids.items() if image_id not in named}:
            splits.setdefault("train", {}).update(rest)
