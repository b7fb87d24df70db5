import io
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import tfds as reader
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.tfds_offline import tfds

kinds = tfds.features
LABEL = kinds.ClassLabel(names=["cat", "dog", "sky"])


def jpeg():
    data = io.BytesIO()
    Image.new("RGB", (8, 6), "red").save(data, "JPEG")
    return data.getvalue()


@pytest.fixture(autouse=True)
def _private_and_offline(monkeypatch, tmp_path):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("looked up a host"))


def prepare(folder, features, splits, **arguments):
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        "tiny",
        "1.0.0",
        kinds.FeaturesDict({"image": kinds.Image(), **features}),
        {
            split: [(i, {"image": io.BytesIO(jpeg()), **row}) for i, row in enumerate(rows)]
            for split, rows in splits.items()
        },
        data_dir=folder,
        disable_shuffling=True,
        **arguments,
    )
    return Path(builder.data_dir)


@pytest.fixture(scope="module")
def like_voc(tmp_path_factory):
    objects = {"label": LABEL, "bbox": kinds.BBoxFeature(), "is_difficult": np.bool_}
    features = {
        "image/filename": kinds.Text(),
        "labels": kinds.Sequence(LABEL),
        "objects": kinds.Sequence(objects),
    }
    dog = {"label": "dog", "bbox": kinds.BBox(0.125, 0.25, 0.5, 1.0), "is_difficult": True}
    full = {"image/filename": "a.jpg", "labels": ["dog", "sky"], "objects": [dog]}
    empty = {"image/filename": "b.jpg", "labels": [], "objects": []}
    splits = {"train": [full, empty], "validation": [full], "test": [empty]}
    return prepare(tmp_path_factory.mktemp("tfds"), features, splits)


def test_objects_labels_and_a_withheld_test_split(like_voc):
    dataset = reader.read(like_voc.parent, SourceOptions())
    images = list(dataset.images)
    dog = Box("dog", 0.25, 0.125, 1.0, 0.5, relative=True, difficult=True)
    assert {(i.split, i.source_id): (i.present, i.boxes, i.labelled) for i in images} == {
        ("train", "a.jpg"): (("sky",), (dog,), True),
        ("train", "b.jpg"): ((), (), True),
        ("val", "a.jpg"): (("sky",), (dog,), True),
        ("test", "b.jpg"): ((), (), False),
    }
    assert dataset.classes == ("cat", "dog", "sky")
    assert {image.image for image in images} == {jpeg()}


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_one_label_an_image(tmp_path, file_format):
    rows = [{"label": 1, "coarse": 0}, {"label": -1, "coarse": 0}]
    features = {"label": LABEL, "coarse": kinds.ClassLabel(num_classes=2)}
    folder = prepare(tmp_path, features, {"train": rows}, file_format=file_format)
    dataset = reader.read(folder, SourceOptions())
    assert [(i.source_id, i.present, i.labelled, i.image) for i in dataset.images] == [
        ("0", ("dog",), True, jpeg()),
        ("1", (), False, jpeg()),
    ]
    assert dataset.findings.repairs["feature left out"] == [f"{folder}, coarse"]


def test_a_dataset_given_by_name_is_prepared(tmp_path):
    class TinyPets(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = kinds.FeaturesDict({"image": kinds.Image(), "label": LABEL})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"image": io.BytesIO(jpeg()), "label": "sky"}

    (image,) = reader.read(Path("tiny_pets"), SourceOptions()).images
    assert image.present == ("sky",)
    assert (tmp_path / "tiny_pets/1.0.0/dataset_info.json").is_file()


def test_refusals(tmp_path):
    with pytest.raises(UserError, match=r"no dataset_info\.json"):
        reader.read(tmp_path, SourceOptions())
    for name in ("no_such_dataset", "/no/such folder"):
        with pytest.raises(UserError, match="neither a folder nor a dataset"):
            reader.read(Path(name), SourceOptions())
    folder = prepare(tmp_path, {"caption": kinds.Text()}, {"train": [{"caption": "a"}]})
    with pytest.raises(UserError, match="needs an image, and class labels"):
        reader.read(folder, SourceOptions())


@pytest.mark.parametrize("kept", [0, 40])
def test_a_cut_shard_is_named(like_voc, tmp_path, kept):
    folder = shutil.copytree(like_voc, tmp_path / "copy")
    (shard,) = folder.glob("*-train.*")
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(UserError, match="the split train is damaged"):
        list(reader.read(folder, SourceOptions()).images)
