"""Telling a source's format from its files."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import folders, listing
from tfrecords_tools.sources.class_list import missing_from, read_classes
from tfrecords_tools.sources.formats import FORMATS
from tfrecords_tools.sources.keywords import keywords_of
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.own_output import is_predictions, source_files
from tfrecords_tools.sources.sidecars import sidecars_of
from tfrecords_tools.sources.signatures import annotation_formats, is_empty, samples, spread
from tfrecords_tools.sources.split_names import by_split_folder
from tfrecords_tools.sources.text_files import read_start

_WRITE_A_TABLE = """\
Write the labels as a table such as this, save it as labels.csv beside the photos, and pass that
file as --source:

  image,labels
  a.jpg,cat;dog
  b.jpg,dog
"""
_PHOTOS_OPENED = 200  # How many photos are searched for keywords.
_LABEL_SUFFIXES = (".txt", ".lst", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".arff")


def recognise(source: Path, options: SourceOptions, earlier: str | None = None) -> str:
    """The format of a folder or an annotation file. Annotation files count before folder names.

    Args:
        earlier: The format that this source was read in before, which settles a doubt.
    """
    paths = source_files(source) if source.is_dir() else [source]
    files = collections.defaultdict(list)
    for path in paths:
        suffix = path.suffix.lower()
        files["image" if suffix in listing.IMAGE_SUFFIXES else suffix].append(path)
    photos = files["image"]
    fitting = annotation_formats(files, alone=not source.is_dir())
    if not fitting and source.is_dir() and photos:
        fitting = _formats_of_plain_photos(source, files, options)
        unread = next(_files_that_name_photos(files), None)
        if unread and earlier not in fitting:
            ways = [f"To ignore that file, pass --format={name}." for name in fitting]
            cause = f"{unread} seems to hold labels, in a layout that cannot be read."
            raise UserError("\n".join([cause, _WRITE_A_TABLE, *ways]).rstrip())
    elif list(fitting) == ["csv"] and photos and is_predictions(fitting["csv"]):
        # Only the user knows whether these predictions have been corrected into labels.
        fitting |= _formats_of_plain_photos(source, files, options)
    if earlier in fitting:
        return earlier
    if len(fitting) > 1:
        ways = [
            f"  --format={name} for {FORMATS[name].title} ({path})"
            for name, path in fitting.items()
        ]
        raise UserError("\n".join([f"{source} fits several formats. Pass one of these:", *ways]))
    if fitting:
        return next(iter(fitting))
    if source.is_dir() and not photos:
        raise UserError(f"{source}: no images in this folder or below it.")
    for suffix in (".csv", ".xlsx", ".json", ".jsonl", ".xml"):
        if empty := next(filter(is_empty, files[suffix]), None):
            raise UserError(f"{empty} is empty. Export or save it again.")
    if photos and not source.is_dir():
        raise UserError(f"{source} is one photo. Give the folder that holds the photos.")
    message = f"{source}: found no labels in a layout that can be read.\n{_WRITE_A_TABLE}"
    if len(parents := {photo.parent for photo in photos}) == 1 and source not in parents:
        message += (
            f"\nIf the folder {parents.pop().name!r} is a tag, add a second folder beside it: a "
            "model needs photos without the tag too."
        )
    if photos:
        message += "\nIf the photos have no labels, name the tags to learn: --classes=cat,dog."
    raise UserError(message.rstrip())


def _formats_of_plain_photos(
    source: Path, files: dict[str, list[Path]], options: SourceOptions
) -> dict[str, Path]:
    """The formats that need no annotation file and fit, each with a path that shows it."""
    photos, classes = files["image"], read_classes(options.classes)
    if classes:
        filed = folders.filed_by_class(source, photos, classes)
        tag_folders = [path.parent for path, _, tags in filed if tags]
    else:
        root = folders.below_wrappers(source, photos)
        tops = {
            names[0]: path for path, _, names in by_split_folder(root, photos, {"train"}) if names
        }
        # A single folder, such as `images`, tells no photo from another.
        tag_folders = [path.parent for path in tops.values()] if len(tops) > 1 else []
    fitting = {"folders": tag_folders[0]} if tag_folders else {}

    sidecars = sidecars_of(photos, files[".xmp"])
    sample = spread(photos, _PHOTOS_OPENED)
    tagged = [photo for photo in sample if _has_keywords(photo, sidecars.get(photo), classes)]
    if fitting:  # A few photos from the web bring keywords along, which are not the user's labels.
        tagged = tagged if 2 * len(tagged) >= len(sample) else []
    elif not tagged:
        rest = spread(list(sidecars), _PHOTOS_OPENED)
        tagged = [photo for photo in rest if _has_keywords(photo, sidecars[photo], classes)]
    if tagged:
        fitting["keywords"] = tagged[0]
    return fitting or ({"photos": source} if classes else {})


def _has_keywords(photo: Path, sidecar: Path | None, classes: dict[str, str]) -> bool:
    """Whether the photo has a keyword, which must be one of `classes` if there are any."""
    try:
        keywords = keywords_of(photo, sidecar)
    except UserError:
        return False
    return len(missing_from(classes, keywords)) < len(keywords) if classes else bool(keywords)


def _files_that_name_photos(files: dict[str, list[Path]]) -> Iterator[Path]:
    """Text files that mention several of the photos, and so probably hold their labels."""
    candidates = [path for suffix in _LABEL_SUFFIXES for path in samples(files[suffix])]
    if not candidates:
        return
    names = {path.name: path for path in files["image"]}
    names |= {path.stem: path for path in files["image"] if len(path.stem) > 4}
    for path in candidates:
        words = re.findall(r"[\w.-]+", read_start(path))
        if len({names[word] for word in words if word in names}) > 1:
            yield path
