"""Lays out a labelled source as the train, val and test splits that a contest needs."""

import csv
import json
from pathlib import Path

import numpy as np

from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.near_copies import declared_families
from tfrecords_tools.base import files
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import PRESENT
from tfrecords_tools.sources.options import SourceOptions

LABELS_NAME = "labels.npz"  # `classes`, and for each split its `_files`, `_states` and `_families`.


def lay_out(source: Path, folder: Path, split: str, images: int | None) -> None:
    """Writes `folder/source` for `train`, and the same labels for the peer and for scoring.

    With `split` val, the source's test split is left out. Its val split then stands in as the
    test, and a fifth of its train split as the val. A source without a val split gets none, and
    that fifth is its test. With `images`, train has at most so many, and the others half as many.
    """
    if folder.exists():
        return
    records = Records(ensure_records(SourceOptions(source=str(source))))
    parts = {name: records.examples(name) for name in ("train", "val") if name in records.splits}
    if split == "test":
        parts["test"] = records.examples("test")
    else:
        whole = parts["train"]
        is_fifth = assign_folds(whole.states, _families(whole), 5, seed=0) == 0
        rest, fifth = (whole.subset(np.flatnonzero(each)) for each in (~is_fifth, is_fifth))
        scored = {"val": fifth, "test": parts["val"]} if "val" in parts else {"test": fifth}
        parts = {"train": rest, **scored}

    arrays = {"classes": np.array(records.classes)}
    has_boxes = any(map(len, parts["train"].boxes))
    with files.replacing(folder) as scratch:
        for name, part in parts.items():
            most = images and (images if name == "train" else images // 2)
            part = part.subset(np.sort(np.random.default_rng(0).permutation(len(part))[:most]))
            (place := scratch / "source" / name).mkdir(parents=True)
            names = [_write_image(place, row, part.image(row)) for row in range(len(part))]
            (_write_coco if has_boxes else _write_csv)(place, names, part, records.classes)
            arrays[f"{name}_files"] = np.array([f"source/{name}/{each}" for each in names])
            arrays |= {f"{name}_states": part.states, f"{name}_families": _families(part)}
        np.savez(scratch / LABELS_NAME, **arrays)


def _families(part: Examples) -> np.ndarray:
    return declared_families(part.groups, part.digests)


def _write_image(place: Path, row: int, content: bytes) -> str:
    name = f"{row:06d}" + (".png" if content[1:4] == b"PNG" else ".jpg")
    (place / name).write_bytes(content)
    return name


def _write_csv(place: Path, names: list[str], part: Examples, classes: tuple[str, ...]) -> None:
    tags = [";".join(np.array(classes)[each == PRESENT]) for each in part.states]
    paths = [f"{place.name}/{name}" for name in names]
    with place.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
        rows = zip(paths, tags, part.groups, strict=True)
        csv.writer(file).writerows([("image", "labels", "group"), *rows])


def _write_coco(place: Path, names: list[str], part: Examples, classes: tuple[str, ...]) -> None:
    boxes = []
    for row, (height, width) in enumerate(part.sizes):
        for label, *corners, _ in part.boxes[row]:
            left, top, right, bottom = np.multiply(corners, [width, height] * 2).tolist()
            box = [left, top, right - left, bottom - top]
            boxes.append({"image_id": row, "category_id": int(label), "bbox": box})
    content = {
        "images": [{"id": row, "file_name": name} for row, name in enumerate(names)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes)],
        "annotations": boxes,
    }
    (place / "_annotations.coco.json").write_text(json.dumps(content))
