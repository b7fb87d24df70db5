"""What the annotation files of each format look like, judged by their names and first lines."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.sources.tables.table_files import TABLE_SUFFIXES, is_tag_table
from tfrecords_tools.sources.text_files import read_start
from tfrecords_tools.sources.yolo.config import is_name_list

_SAMPLES = 12  # Of one kind of file in one folder.
_MOST_SAMPLES = 300
_XML_ROOTS = {"annotation": "voc"}
_XML_ROOT = re.compile(r"<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_YOLO_LINE = re.compile(rf"^\s*{_NUMBER}(?:[ \t,;]+{_NUMBER}){{4,}}\s*$", re.MULTILINE)

_Files = dict[str, list[Path]]  # By suffix in lower case, with every image under "image".


def annotation_formats(files: _Files, *, alone: bool) -> dict[str, Path]:
    """The formats whose annotation files are among `files`, each with one such file.

    Args:
        alone: Whether the user gave one file, so that the photos are not among `files`.
    """
    found: dict[str, Path] = {}
    for format, path in _evidence(files, alone):
        found.setdefault(format, path)
    # These bring files of other kinds with them, such as an XML file for each image.
    return {name: found[name] for name in ("tfds", "iaprtc12") if name in found} or found


def samples(paths: list[Path]) -> list[Path]:
    """A few files from each folder, evenly spread, so that a large export is recognised quickly."""
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[path.parts[:-1]].append(path)
    picked = [path for own in by_folder.values() for path in spread(own, _SAMPLES)]
    return spread(picked, _MOST_SAMPLES)


def spread(paths: list[Path], count: int) -> list[Path]:
    """At most `count` of the paths, at equal steps."""
    return paths[:: max(1, -(-len(paths) // count))]


def _evidence(files: _Files, alone: bool) -> Iterator[tuple[str, Path]]:
    for path in files[".json"]:
        if path.name == "dataset_info.json" and (alone or not files["image"]):
            yield "tfds", path
    for path in files[".hvecs"]:
        if path.name.lower().startswith("iaprtc12"):
            yield "iaprtc12", path
    for path in samples(files[".xml"]):
        root = _XML_ROOT.search(re.sub(r"(?s)<!--.*?-->", "", read_start(path)))
        if root and root[1].lower() in _XML_ROOTS:
            yield _XML_ROOTS[root[1].lower()], path
    for path in samples(files[".json"]):
        if format := _json_format(read_start(path)):
            yield format, path
    for path in samples([path for suffix in TABLE_SUFFIXES for path in files[suffix]]):
        if alone or is_tag_table(path):
            yield "csv", path
    yield from _text_evidence(files, alone)


def _json_format(start: str) -> str | None:
    keys = set(re.findall(r'"(\w+)"\s*:', start))
    is_object = start.lstrip().startswith("{")
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[\s*\{', start)
    if is_object and has_lists and keys & {"file_name", "image_id", "categories", "coco_url"}:
        return "coco"
    return None


def _text_evidence(files: _Files, alone: bool) -> Iterator[tuple[str, Path]]:
    texts = samples(files[".txt"])
    if alone:
        for path in (*files[".yaml"], *files[".yml"], *files[".names"], *files[".labels"], *texts):
            if path.suffix.lower() != ".txt" or is_name_list(path):
                yield "yolo", path
            elif is_tag_table(path):
                yield "csv", path
        return
    for path in texts:
        if "imagesets" in (name.lower() for name in path.parts[-3:-1]):
            yield "voc", path
        elif _YOLO_LINE.search(read_start(path, 4096)):
            yield "yolo", path
