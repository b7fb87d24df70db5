"""A folder for each tag, optionally below a folder for each split."""

import collections
import functools
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.class_list import read_classes
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.photos import list_photos
from tfrecords_tools.sources.split_names import SPLITS, by_split_folder
from tfrecords_tools.sources.vocabulary import class_key

_Filed = tuple[Path, str, tuple[str, ...]]  # A photo, its split and its tags.


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads the folders. Copies of one photo in a split are one image with all their tags."""
    if not source.is_dir():
        raise UserError(
            f"{source}: not a folder. Give the folder that holds a folder for each tag."
        )
    findings = Findings()
    photos = list_photos(source, findings)
    if options.classes:
        root, filed = source, filed_by_class(source, photos, read_classes(options.classes))
    else:
        root = below_wrappers(source, photos)
        filed = _filed_by_top_folder(root, photos, findings)
    tags: dict[str, dict[Path, tuple[str, ...]]] = collections.defaultdict(dict)
    for path, split, names in filed:
        tags[split][path] = names

    images = []
    for split, tags_of in tags.items():
        for copies in _identical(tags_of):
            for copy in copies[1:]:
                findings.repair("copy merged into one image with all its tags", copy)
            present = tuple(dict.fromkeys(tag for copy in copies for tag in tags_of[copy]))
            path = copies[0]
            name = path.relative_to(root).as_posix()
            images.append(
                AnnotatedImage(
                    name, split, path, str(path), present=present, labelled=bool(present)
                )
            )
    classes = sorted({tag for image in images for tag in image.present})
    if not classes and not (options.classes and images):
        raise UserError(f"{source}: no images in folders such as cat/ or train/cat/.")
    return Dataset(images, tuple(classes), findings, tuple(photos))


def filed_by_class(root: Path, photos: list[Path], classes: Iterable[str]) -> Iterator[_Filed]:
    """Only folders that are named after one of `classes` are tags, at whatever depth."""
    names = {class_key(name): name for name in classes}

    @functools.cache
    def tags_of(folders: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[key] for key in map(class_key, folders) if key in names)

    for path, split, folders in by_split_folder(root, photos, tag_keys=names):
        yield path, split, tags_of(folders)


def _filed_by_top_folder(root: Path, photos: list[Path], findings: Findings) -> Iterator[_Filed]:
    folders = {path: path.parts[len(root.parts) : -1] for path in photos}
    has_splits = _has_splits(root, set(folders.values()))
    for path, names in folders.items():
        split = canonical_split(names[0]) if has_splits and names else "train"
        names = names[1:] if has_splits else names
        if len(names) > 1:
            findings.repair("image in a folder below its tag's", path)
        if names:
            yield path, split, names[:1]
        elif split == "test":
            findings.repair("test image in no tag's folder, every class unknown", path)
            yield path, split, ()
        else:
            findings.repair("image in no tag's folder, left out", path)


def below_wrappers(folder: Path, photos: list[Path]) -> Path:
    """Descends while one folder holds all the other folders, as in an unpacked archive."""
    while True:
        below = {path.parent.parts[len(folder.parts) :] for path in photos}
        tops = {names[0] for names in below if names}
        if len(tops) != 1 or min(map(len, below)) < 2 or canonical_split(min(tops)) in SPLITS:
            return folder
        folder /= min(tops)


def _has_splits(root: Path, folders: set[tuple[str, ...]]) -> bool:
    """Whether the top folders are splits. Beside other tags, `train` may be a tag too."""
    tops = {names[0] for names in folders if names}
    splits = {name for name in tops if canonical_split(name) in SPLITS}
    if splits == tops:
        return True
    nested = sorted(splits.intersection(names[0] for names in folders if len(names) > 1))
    if nested:
        raise UserError(
            f"{root}: {nested[0]}/ looks like a split, but {min(tops - splits)}/ like a tag. Put "
            "every tag's folder inside train/, val/ or test/, or none."
        )
    return False


def _identical(paths: Iterable[Path]) -> list[list[Path]]:
    """Groups files with the same bytes. Only those that share their size are read."""
    sizes = {path: path.stat().st_size if path.is_file() else 0 for path in paths}
    counts = collections.Counter(sizes.values())
    groups: dict[Path | bytes, list[Path]] = collections.defaultdict(list)
    for path, size in sizes.items():
        if size and counts[size] > 1:
            with path.open("rb") as file:
                groups[hashlib.file_digest(file, "sha256").digest()].append(path)
        else:  # Empty and missing files stay apart, so that conversion names each.
            groups[path].append(path)
    return list(groups.values())
