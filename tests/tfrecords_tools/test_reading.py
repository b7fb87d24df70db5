import concurrent.futures
import dataclasses
import hashlib
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import writing
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records import shards
from tfrecords_tools.sources import demo
from tfrecords_tools.sources.annotated import AnnotatedImage, Box, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.options import SourceOptions

TYPED = ("a/b", "007", "NA", " <b>", "=1+1", '猫, "x"')
CLASSES = ("a/b", "007", "NA", "<b>", "=1+1", '猫, "x"')


def picture(shade, kind="JPEG"):
    file = io.BytesIO()
    Image.new("RGB", (4, 2), (shade,) * 3).save(file, kind)
    return file.getvalue()


BOXES = (Box("007", 0, 0, 2, 2), Box("007", 1, 0, 3, 1), Box("NA", 3, 1, 4, 2, difficult=True))
IMAGES = [
    AnnotatedImage("boxed", "train", picture(0), boxes=BOXES, present=("a/b",), group="g"),
    AnnotatedImage("x_jpg.rf.0a1b.jpg", "train", picture(40, "PNG"), unknown=(" <b>",)),
    AnnotatedImage("tagged", "Validation", picture(80), present=TYPED[4:]),
    AnnotatedImage("withheld", "test", picture(120), labelled=False),
    AnnotatedImage("other", "../hold out", picture(160)),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 1)
    monkeypatch.setattr(demo, "read", lambda *_: Dataset(IMAGES, TYPED, Findings()))
    return ensure_records(SourceOptions(format="demo", records_dir=str(tmp_path / "records")))


def test_the_index_holds_what_the_source_said(folder):
    opened = Records(folder)
    assert opened.classes == CLASSES
    assert opened.splits == {"train": 2, "val": 1, "test": 1, "___hold_out": 1}
    examples = opened.examples("train+val+test")
    assert examples.ids == ["boxed", "x_jpg.rf.0a1b.jpg", "tagged", "withheld"]
    assert examples.groups == ["g", "x_jpg", "", ""]
    assert examples.digests == [hashlib.sha256(image.image).hexdigest() for image in IMAGES[:4]]
    assert examples.states.dtype == np.int8
    assert examples.states.tolist() == [
        [1, 1, 2, 0, 0, 0],
        [0, 0, 0, 2, 0, 0],
        [0, 0, 0, 0, 1, 1],
        [2, 2, 2, 2, 2, 2],
    ]
    assert examples.sizes.tolist() == [[2, 4]] * 4
    assert examples.boxes[0].tolist() == [
        [1, 0, 0, 0.5, 1, 0],
        [1, 0.25, 0, 0.75, 0.5, 0],
        [2, 0.75, 0.5, 1, 1, 1],
    ]
    assert examples.boxes[1].shape == (0, 6)


def test_subsets_read_at_random_from_many_threads(folder):
    examples = Records(folder).examples("train+val")
    order = np.array([2, 0, 1, 0] * 50)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        read = list(pool.map(examples.subset(order).image, range(len(order))))
    assert read == [IMAGES[index].image for index in order]
    assert examples.subset([]).states.shape == (0, 6)


def test_the_fingerprint_follows_the_content(folder):
    examples = Records(folder).examples("train")
    assert (
        examples.fingerprint() == Records(folder).examples("train+val").subset([0, 1]).fingerprint()
    )
    changes = {
        "ids": ["a", "b"],
        "digests": ["a", "b"],
        "groups": ["", ""],
        "states": examples.states[::-1],
        "boxes": examples.boxes[::-1],
    }
    changed = [dataclasses.replace(examples, **{key: value}) for key, value in changes.items()]
    assert len({each.fingerprint() for each in [examples, *changed]}) == 6


def test_tensorflow_reads_the_masks(folder):
    import tensorflow as tf

    paths = sorted(map(str, folder.glob("records-train.*")))
    keys = {"image/class_mask/encoded": tf.io.RaggedFeature(tf.string)}
    boxed, plain = (
        tf.io.parse_single_example(each, keys)["image/class_mask/encoded"]
        for each in tf.data.TFRecordDataset(paths)
    )
    assert [tf.io.decode_png(png).numpy()[..., 0].tolist() for png in boxed] == [
        [[1, 2, 1, 0], [1, 1, 0, 0]],
        [[0, 0, 0, 0], [0, 0, 0, 1]],
    ]
    assert plain.shape == (0,)


def test_tensorflow_datasets_opens_the_records(folder):
    from tfrecords_tools.sources.tfds_offline import tfds

    builder = tfds.builder_from_directory(folder)
    assert tuple(builder.info.features["image/object/class/label"].names) == CLASSES
    assert builder.info.splits["train"].shard_lengths == [1, 1]
    rows = {row["image/source_id"]: row for row in tfds.as_numpy(builder.as_dataset("all"))}
    assert len(rows) == 5
    boxed = rows[b"boxed"]
    assert boxed["image/encoded"].shape == (2, 4, 3)
    assert boxed["image/object/bbox/xmax"].tolist() == [0.5, 0.75, 1]
    assert boxed["image/object/class/text"].tolist() == [b"007", b"007", b"NA"]
    assert boxed["image/object/difficult"].tolist() == [0, 0, 1]
    assert boxed["image/class/text"].tolist() == [b"a/b", b"007"]
    assert boxed["image/class_mask/encoded"].sum(axis=(1, 2, 3)).tolist() == [6, 1]


def test_converting_and_reading_load_no_tensorflow():
    code = (
        "import sys, tfrecords_tools.conversion.job, tfrecords_tools.reading;"
        "sys.exit(any(name.startswith('tensorflow') for name in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: None, "missing"),
        (lambda data: b"", "0 bytes"),
        (lambda data: data[:-9], "bytes instead of"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (lambda data: b"\xff" * 8 + data[8:], "checksum"),
    ],
)
def test_a_damaged_shard_is_named(folder, damage, cause):
    shard = folder / "records-train.tfrecord-00001-of-00002"
    data = damage(shard.read_bytes())
    shard.unlink() if data is None else shard.write_bytes(data)
    with pytest.raises(UserError, match=f"{shard.name} is damaged.*{cause}"):
        Records(folder).examples("train")


def edit_metadata(folder, edit):
    metadata = json.loads((folder / "metadata.json").read_text())
    edit(metadata)
    (folder / "metadata.json").write_text(json.dumps(metadata))


def test_counts_are_checked(folder):
    edit_metadata(folder, lambda metadata: metadata["splits"]["val"][0].update(records=2))
    with pytest.raises(UserError, match="has 1 records, not 2"):
        Records(folder).examples("val")


def test_a_later_format_is_refused(folder):
    edit_metadata(folder, lambda metadata: metadata.update(mlcls_format_version=2))
    with pytest.raises(UserError, match="format version 2"):
        Records(folder)


def test_broken_metadata_is_named(folder):
    edit_metadata(folder, lambda metadata: metadata.pop("classes"))
    with pytest.raises(UserError, match=r"metadata\.json is damaged"):
        Records(folder)


def test_wrong_splits_and_folders_are_named(folder):
    with pytest.raises(UserError, match=r"no split 'dev'\. Its splits: train, val, test"):
        Records(folder).examples("train+dev")
    with pytest.raises(UserError, match="twice"):
        Records(folder).examples("train+train")
    with pytest.raises(UserError, match="no finished records"):
        Records(folder / "nothing")


def test_a_shard_gives_each_records_offset(tmp_path):
    (tmp_path / "shard").write_bytes(shards.frame(b"abc") + shards.frame(b"") + shards.frame(b"z"))
    assert list(shards.Shard(tmp_path / "shard")) == [(0, b"abc"), (19, b""), (35, b"z")]
