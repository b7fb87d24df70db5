"""Grouping a VOC source's files by the lists that govern them."""

import collections
import dataclasses
import re
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import listing
from tfrecords_tools.sources.voc.lists import is_pair_list

# These folders hold masks, which have the same names as the photos.
_MASK_FOLDERS = frozenset({"segmentationclass", "segmentationobject", "segmentationclassaug"})


@dataclasses.dataclass
class Tree:
    """The files that one `ImageSets` folder governs, or that none does."""

    images: list[Path] = dataclasses.field(default_factory=list)
    xmls: list[Path] = dataclasses.field(default_factory=list)
    lists: list[Path] = dataclasses.field(default_factory=list)


def find_trees(source: Path) -> list[Tree]:
    """The files below `source`, with one tree for each folder that has its own lists."""
    depth = len(source.parts)
    by_folder = collections.defaultdict(list)
    for path in listing.walk(source):
        by_folder[path.parts[depth:-1]].append(path)
    trees: dict[tuple[str, ...], Tree] = collections.defaultdict(Tree)
    for folder, paths in by_folder.items():
        names = [name.lower() for name in folder]
        if names[-2:] == ["imagesets", "main"] or names[-1:] == ["imagesets"]:
            root = folder[: names.index("imagesets")]
            trees[root].lists += [path for path in paths if path.suffix.lower() == ".txt"]
    if not trees:
        for folder, paths in by_folder.items():
            if pair_lists := [
                path for path in paths if path.name[-4:] == ".txt" and is_pair_list(path)
            ]:
                trees[folder].lists += pair_lists
    years = sorted({root[-1] for root in trees if root and re.fullmatch(r"VOC\d{4}", root[-1])})
    if len(years) > 1:
        raise UserError(f"{source} holds {' and '.join(years)}. Pass one of them as --source.")
    roots = sorted(trees, key=len, reverse=True)
    for folder, paths in by_folder.items():
        if _MASK_FOLDERS.isdisjoint(name.lower() for name in folder):
            tree = trees[next((root for root in roots if folder[: len(root)] == root), ())]
            tree.images += filter(listing.is_image, paths)
            tree.xmls += [path for path in paths if path.suffix.lower() == ".xml"]
    return list(trees.values())
