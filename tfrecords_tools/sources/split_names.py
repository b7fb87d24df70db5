"""Telling a split from the names of files and folders."""

import re
from collections.abc import Sequence

from tfrecords_tools.sources.listing import canonical_split

SPLITS = ("train", "val", "test")


def split_named_by(names: Sequence[str]) -> str | None:
    """The split in the last of `names` to mention just one, as `instances_val2017.json` does."""
    for name in reversed(names):
        mentioned = set(map(canonical_split, re.findall("[a-z]+", name.lower()))) & set(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return None
