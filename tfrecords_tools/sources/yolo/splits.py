"""Where a YOLO dataset is, and which of its images belong to which split."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder
from tfrecords_tools.sources.image_names import folded, portable
from tfrecords_tools.sources.listing import canonical_split, is_image
from tfrecords_tools.sources.split_names import SPLITS, split_named_by
from tfrecords_tools.sources.text_files import read_lines
from tfrecords_tools.sources.yolo.config import Config


def dataset_folder(config: Config, source: Path) -> Path | None:
    """The folder that `path` in data.yaml means, if one is found that holds a declared split.

    The path may be stale, so its endings are tried too. A folder that is given as the source
    counts before one outside it, which is probably the original of a copy.
    """
    if not config.folder:
        return None
    home, written = config.path.parent, portable(config.folder)
    parts = [part for part in written.split("/") if part not in ("", "..")]
    endings = [home.joinpath(*parts[start:]) for start in range(len(parts) + 1)]
    candidates = [Path(os.path.normpath(home / written)), *endings]
    if source.is_dir():
        candidates.sort(key=lambda folder: not folder.is_relative_to(source))
    entries = [portable(entry) for entries in config.splits.values() for entry in entries]
    relative = [entry for entry in entries if not entry.startswith(("/", "../"))]
    for folder in candidates:
        if any(os.path.exists(folder / entry) for entry in relative):  # noqa: PTH110
            return folder
    return None


def folders_of(path: Path, root: Path) -> tuple[str, ...]:
    """The names of the file's folders below `root`, in lower case."""
    return tuple(map(folded, path.parts[len(root.parts) : -1]))


class Splits:
    """The split of each image. What the export declares counts before the folders' names.

    Attributes:
        lists: The files that list a split's images.
    """

    def __init__(self, config: Config, home: Path, root: Path, findings: Findings) -> None:
        """The declared paths start from `home`, and the images are below `root`."""
        self._config, self._root = config, root
        places = dict(_split_places(config, home, root, findings))
        self.lists = [place for place in places if place.is_file()]
        self._declared = _declared_splits(places, root, findings)
        # The splits that folders' names may still fill: with a data.yaml, those that it declares
        # in places that do not exist.
        if any(config.splits.values()) and places:
            self._open = {split for split in config.splits if split not in places.values()}
        else:
            self._open = set() if "train" in places.values() else set(SPLITS)

    def assign(self, photos: list[Path], labelled: set[Path]) -> dict[Path, str]:
        """The split of each photo that is in one. Those in `labelled` have a label file."""
        splits = {}
        for path in photos if self._declared else ():
            places = (path, *path.parents)
            if split := next(filter(None, map(self._declared.get, places)), None):
                splits[path] = split
        rest = {path: folders_of(path, self._root) for path in photos if path not in splits}
        if any("images" in folders_of(path, self._root) for path in labelled):
            # Plots and the like lie outside `images`.
            rest = {
                path: names for path, names in rest.items() if path in labelled or "images" in names
            }
        if any(self._config.splits.values()):
            own = {_dataset_of(folders_of(path, self._root)) for path in splits}
            own = own or self._only_dataset({_dataset_of(names) for names in rest.values()})
            rest = {path: names for path, names in rest.items() if _dataset_of(names) in own}
        for path, names in rest.items():
            if (split := split_named_by(names) or "train") in self._open:
                splits[path] = split
        return splits

    def _only_dataset(self, found: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
        if () in found:
            return {()}
        if len(found) > 1:
            first, second, *_ = sorted("/".join(names) for names in found)
            raise UserError(
                f"{self._config.path}: its paths lead nowhere, and the images could be those of "
                f"{first}/ or {second}/. Correct its `path`."
            )
        return found


def _dataset_of(folders: tuple[str, ...]) -> tuple[str, ...]:
    """The folders above `images` and the split's, which tell one dataset from its neighbours."""
    ends = (i for i, name in enumerate(folders) if name == "images" or split_named_by([name]))
    return folders[: next(ends, len(folders))]


def _split_places(
    config: Config, home: Path, root: Path, findings: Findings
) -> Iterator[tuple[Path, str]]:
    """The folders and image lists of each split. One named twice goes to the first split."""
    beside = sorted(home.glob("*.txt"))
    seen = set()
    for split in SPLITS:
        entries = config.splits.get(split, [])
        places = [_locate(entry, home, root) for entry in entries]
        for entry, place in zip(entries, places, strict=True):
            if place is None and any(places):
                findings.problem(config.path, f"{entry!r} of `{split}` is not there. Correct it.")
        lists = [path for path in beside if canonical_split(path.stem) == split]
        for place in [place for place in places if place] or filter(_lists_images, lists):
            if place in seen:
                findings.repair("folder or list of two splits, kept in the first", place)
            else:
                seen.add(place)
                yield place, split


def _lists_images(path: Path) -> bool:
    """Tells a split's list from the labels of a photo called `train.jpg`."""
    return any(is_image(Path(line)) for _, line in read_lines(path))


def _locate(entry: str, home: Path, root: Path) -> Path | None:
    """The longest ending of a path that exists here and still names the same split."""
    parts = [part for part in portable(entry).split("/") if part not in ("", "..")]
    endings = (parts[start:] for start in range(len(parts)))
    places = (
        base.joinpath(*ending)
        for ending in endings
        if split_named_by(ending) == split_named_by(parts[-2:]) or len(ending) > 1
        for base in (home, root)
    )
    return next(filter(os.path.exists, places), None)


def _declared_splits(places: dict[Path, str], root: Path, findings: Findings) -> dict[Path, str]:
    """The split of each declared folder and listed image."""
    declared = {place: split for place, split in places.items() if place.is_dir()}
    finder = ImageFinder(root, findings)
    for place in filter(Path.is_file, places):
        for number, name in read_lines(place):
            where, split = f"{place}, line {number}", places[place]
            image = finder.find(name, [place.parent, root], split, where)
            if image and not image.is_relative_to(root):
                image = finder.find(image.name, [], split, where)
            if image and declared.setdefault(image, split) != split:
                findings.repair("image listed in two splits, kept in the first", image)
    return declared
