"""Telling a split from the names of files and folders."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from tfrecords_tools.sources.listing import canonical_split

SPLITS = ("train", "val", "test")


def split_named_by(names: Sequence[str]) -> str | None:
    """The split in the last of `names` to mention just one, as `instances_val2017.json` does."""
    for name in reversed(names):
        mentioned = set(map(canonical_split, re.findall("[a-z]+", name.lower()))) & set(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return None


def by_split_folder(
    root: Path, photos: Sequence[Path], tag_keys: Container[str] = ()
) -> Iterator[tuple[Path, str, tuple[str, ...]]]:
    """Yields each photo, its split, and the names of its other folders below `root`.

    The splits are the folders `train`, `val` and `test` at the first level where the photos'
    paths differ or name a split. A photo outside them is `train`.

    Args:
        tag_keys: Class names in lower case. Beside folders that are no splits, a folder with such
            a name is that class's, as `train` is beside `bus` and `car`.
    """
    folders = [path.parts[len(root.parts) : -1] for path in photos]
    distinct, level = set(folders), 0
    while True:
        tops = {names[level] for names in distinct if len(names) > level}
        splits = {name: split for name in tops if (split := canonical_split(name)) in SPLITS}
        if len(tops) != 1 or splits:
            break
        level += 1
    if len(splits) < len(tops):
        splits = {name: split for name, split in splits.items() if name.lower() not in tag_keys}
    for path, names in zip(photos, folders, strict=True):
        if len(names) > level and names[level] in splits:
            yield path, splits[names[level]], names[:level] + names[level + 1 :]
        else:
            yield path, "train", names
