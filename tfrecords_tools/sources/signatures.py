"""What the annotation files of each format look like, judged by their names and first lines."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import sidecars
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.formats import FORMATS
from tfrecords_tools.sources.listing import walk
from tfrecords_tools.sources.tables.table_files import TABLE_SUFFIXES, is_tag_table
from tfrecords_tools.sources.text_files import read_start
from tfrecords_tools.sources.yolo.config import is_name_list
from tfrecords_tools.sources.yolo.labels import label_stem

_SAMPLES = 12  # How many files of one kind are opened in each folder.
_MOST_SAMPLES = 300
_XML_ROOTS = {"annotation": "voc", "annotations": "cvat"}
_XML_ROOT = re.compile(r"<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")
_JSON_KEY = re.compile(r'"(\w+)"\s*:')
_COCO_KEYS = frozenset({"file_name", "category_id", "supercategory", "coco_url", "categories"})
_YOLO_LINE = re.compile(r"\d[-+\d.eE]*(?:[ \t,;]+[-+\d.eE]+){4,}[,;]?")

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


def files_of(format: str, source: Path, findings: Findings) -> list[Path]:
    """The source itself if it is a file, or else the XML or JSON files of `format` below it."""
    if not source.is_dir():
        return [source]
    suffix, paths = ".xml" if format in _XML_ROOTS.values() else ".json", []
    for path in (path for path in walk(source) if path.suffix.lower() == suffix):
        if _format_of(path) == format or is_empty(path):  # Reading an empty one will name it.
            paths.append(path)
        else:
            findings.repair(f"file that is not {FORMATS[format].title}, left out", path)
    if not paths:
        raise UserError(f"{source}: no {FORMATS[format].title} file in this folder or below it.")
    return paths


def is_empty(path: Path) -> bool:
    """Whether the file has no content, as after an export that failed."""
    return path.is_file() and not path.stat().st_size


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
    for path in (*samples(files[".xml"]), *samples(files[".json"])):
        if format := _format_of(path):
            yield format, path
        elif alone and path.suffix.lower() == ".json" and _is_list_of_rows(path):
            yield "csv", path
    tables = [path for suffix in TABLE_SUFFIXES for path in files[suffix]]
    for path in samples([path for path in tables if not path.name.startswith("~$")]):
        if alone or is_tag_table(path):
            yield "csv", path
            break
    yield from _lone_text_evidence(files) if alone else _text_evidence(files)


def _format_of(path: Path) -> str | None:
    """The format of an XML or JSON file."""
    start = read_start(path)
    if path.suffix.lower() == ".xml":
        root = _XML_ROOT.search(re.sub(r"(?s)<!--.*?-->", "", start))
        return _XML_ROOTS.get(root[1].lower()) if root else None
    keys = set(_JSON_KEY.findall(start))
    is_object = not start.lstrip().startswith("[")
    # An embedded image or a long outline may hide the later keys of a LabelMe file.
    if is_object and len(keys & {"flags", "shapes", "imagePath", "imageData", "shape_type"}) > 1:
        return "labelme"
    # Label Studio puts a short file of `categories` alone beside its YOLO export.
    has_lists = keys & {"images", "annotations"} or ("categories" in keys and len(start) > 30_000)
    if is_object and has_lists and keys & _COCO_KEYS:
        return "coco"
    is_task = "data" in keys and keys & {"annotations", "completions", "predictions"}
    if is_task or keys >= {"from_name", "to_name"} or keys >= {"annotator", "annotation_id"}:
        return "labelstudio"
    return None


def _is_list_of_rows(path: Path) -> bool:
    return re.match(r"\s*\[\s*\{", read_start(path)) is not None and is_tag_table(path)


def _lone_text_evidence(files: _Files) -> Iterator[tuple[str, Path]]:
    for suffix in (".yaml", ".yml", ".names", ".labels", ".txt"):
        for path in files[suffix]:
            if suffix != ".txt" or is_name_list(path):
                yield "yolo", path
            elif is_tag_table(path):
                yield "csv", path


def _text_evidence(files: _Files) -> Iterator[tuple[str, Path]]:
    texts = samples([path for suffix in sidecars.TEXT_SUFFIXES for path in files[suffix]])
    lists = [path for path in texts if "imagesets" in map(str.lower, path.parts[-3:-1])]
    if lists:
        yield "voc", lists[0]
    texts = [path for path in texts if path not in lists]
    stems = set(map(label_stem, files["image"])) if texts else set()
    boxes = [path for path in texts if label_stem(path) in stems and _holds_boxes(path)]
    if boxes:
        yield "yolo", boxes[0]
        return
    for path in sidecars.sidecars_of(files["image"], texts).values():
        if read_start(path).strip():
            yield "sidecars", path
            return


def _holds_boxes(path: Path) -> bool:
    start = read_start(path, 4096)
    is_empty_label = not start.strip() and "labels" in path.parts[-3:-1]
    return is_empty_label or any(map(_YOLO_LINE.fullmatch, map(str.strip, start.splitlines())))
