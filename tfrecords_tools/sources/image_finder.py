"""Matching the image names in annotations to files."""

import bisect
import collections
import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tfrecords_tools.sources.annotated import AnnotatedImage
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import (
    are_different_photos,
    folded,
    portable,
    without_server_parts,
)
from tfrecords_tools.sources.listing import is_image, walk
from tfrecords_tools.sources.split_names import split_named_by

_ANNOTATION_FOLDER = re.compile(r"annotations?|labels?|meta(data)?|csvs?|splits?", re.IGNORECASE)


def export_root(source: Path) -> Path:
    """The folder to look for images in. Files in `annotations/` have theirs beside that folder."""
    folder = source if source.is_dir() else source.parent
    if _ANNOTATION_FOLDER.fullmatch(folder.name) and not any(map(is_image, walk(folder))):
        return folder.parent
    return folder


def check_annotated_once(images: list[AnnotatedImage], findings: Findings) -> None:
    """Notes a problem for each image that a split has twice."""
    first: dict[tuple[str, Path | bytes], AnnotatedImage] = {}
    for image in images:
        other = first.setdefault((image.split, image.image), image)
        if other is not image:
            findings.problem(image.origin, f"{image.source_id!r} is {other.origin} too. Keep one.")


class ImageFinder:
    """Finds images below `root` by a path that may be stale, or by an id without extension."""

    def __init__(self, root: Path, findings: Findings) -> None:
        self._root, self._findings = root, findings
        self._used: dict[Path, tuple[str, bool]] = {}  # The name asked for, and if it was exact.
        self._matches = functools.cache(self._match)

    def find(self, name: str, folders: Sequence[Path], split: str, where: str) -> Path | None:
        """The image called `name`, or None after noting the problem at `where`.

        Args:
            name: As the annotation gives it.
            folders: Where such a name would start from, likeliest first.
            split: Decides between files of one name in several splits' folders.
        """
        clean = portable(name)
        exact = _existing(clean, folders)
        matches = [exact] if exact else self._search(clean, folders, split)
        if not matches:
            similar = self._starting_with(clean)
            hint = f", only names such as {similar}" if similar else ""
            self._findings.problem(
                where, f"no image {name!r} in {self._root}{hint}. Add the file or correct the name."
            )
            return None
        if len(matches) > 1:
            self._findings.problem(
                where, f"{name!r} could be {matches[0]} or {matches[1]}. Give its path in full."
            )
            return None
        path = matches[0]
        rival, rival_exact = self._used.setdefault(path, (clean, bool(exact)))
        if not (exact and rival_exact) and are_different_photos(clean, rival):
            self._findings.problem(
                where, f"{name!r} and {rival!r} both lead to {path}. Add the missing image."
            )
            return None
        if not exact or "\\" in name:
            self._findings.repair("image found under a different path", name)
        return path

    def has(self, name: str, folders: Sequence[Path], split: str) -> bool:
        """Whether `find` would find any image."""
        clean = portable(name)
        return bool(_existing(clean, folders) or self._search(clean, folders, split))

    def id_of(self, path: Path) -> str:
        """The file's path from the root, as an image's id."""
        depth = len(self._root.parts)
        if path.parts[:depth] == self._root.parts:
            return "/".join(path.parts[depth:])
        return portable(os.path.relpath(path, self._root))

    def count_unused(self, *, everywhere: bool) -> None:
        """Counts the images that nothing named: all below the root, or those beside a used one."""
        if everywhere:
            images = self._images
        else:
            folders = sorted({path.parent for path in self._used})
            beside = (path for folder in folders for path in sorted(folder.iterdir()))
            images = [path for path in beside if is_image(path) and not path.name.startswith(".")]
        for path in images:
            if path not in self._used:
                self._findings.repair("image that no annotation names, left out", path)

    def with_unique_ids(self, images: list[AnnotatedImage]) -> list[AnnotatedImage]:
        """Where two images of a split have one id, gives each its path as its id instead."""
        counts = collections.Counter((image.split, image.source_id) for image in images)
        return [
            dataclasses.replace(image, source_id=self.id_of(image.image))
            if isinstance(image.image, Path) and counts[image.split, image.source_id] > 1
            else image
            for image in images
        ]

    @functools.cached_property
    def _images(self) -> list[Path]:
        return [Path(os.path.normpath(path)) for path in walk(self._root) if is_image(path)]

    @functools.cached_property
    def _below_root(self) -> dict[Path, tuple[str, ...]]:
        depth = len(Path(os.path.normpath(self._root)).parts)
        return {path: tuple(map(folded, path.parts[depth:])) for path in self._images}

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """Each image under every ending of its path, with and without the extension."""
        index = collections.defaultdict(list)
        for path, (*folders, name) in self._below_root.items():
            for start in range(len(folders) + 1):
                for last in (name, folded(path.stem)):
                    index[(*folders[start:], last)].append(path)
        return dict(index)

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {name for parts in self._below_root.values() for name in parts[:-1]}

    @functools.cached_property
    def _split_of(self) -> dict[Path, str | None]:
        return {path: split_named_by(parts[:-1]) for path, parts in self._below_root.items()}

    @functools.cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return set(self._split_of.values())

    @functools.cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(path.name for path in self._images)

    def _starting_with(self, name: str) -> str | None:
        """An image's name that continues `name`, as `a_red.png` does `a`."""
        stem = PurePosixPath(name).stem
        place = bisect.bisect(self._sorted_names, stem)
        following = self._sorted_names[place : place + 1]
        return following[0] if stem and following and following[0].startswith(stem) else None

    def _search(self, name: str, folders: Sequence[Path], split: str) -> list[Path]:
        """The images that a stale name may mean: as it is, or without what a server added."""
        for spelling in dict.fromkeys([name, *without_server_parts(name)]):
            if spelling != name and (path := _existing(spelling, folders)):
                return [path]
            if matches := self._matches(spelling, split):
                return matches
        # `predict` writes the paths that it was given, which start from where it was run.
        path = _existing(name, [Path.cwd()]) if "/" in name else None
        return [path] if path else []

    def _match(self, name: str, split: str) -> list[Path]:
        """The images that share the longest ending with `name`."""
        parts = tuple(map(folded, name.split("/")))
        endings = (parts[start:] for start in range(len(parts)))
        ending = next((ending for ending in endings if ending in self._by_ending), ())
        matches = self._by_ending.get(ending, [])
        if len(ending) > 1:
            return matches
        # If the named folder exists here, a file of this name in another folder is another photo.
        if len(parts) > 1 and parts[-2] in self._folder_names:
            matches = [path for path in matches if parts[-2] in self._below_root[path]]
        if split in self._splits_with_folders:
            own = [path for path in matches if self._split_of[path] == split]
            matches = own or [path for path in matches if self._split_of[path] is None]
        return matches


def _existing(name: str, folders: Sequence[Path]) -> Path | None:
    # Unlike Path.is_file, os.path.isfile answers False for a name that no file could have.
    paths = (os.path.join(folder, name) for folder in folders)  # noqa: PTH118
    path = next(filter(os.path.isfile, paths), None)
    return Path(os.path.normpath(path)) if path else None
