import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import folders
from tfrecords_tools.sources.options import SourceOptions


def summary(dataset):
    return {image.source_id: (image.split, image.present) for image in dataset.images}


@pytest.mark.parametrize("wrapper", ["", "export/photos/"])
def test_a_photo_is_known_by_its_bytes_not_its_name(make_export, wrapper):
    files = {"cat/1.jpg": "A", "dog/1.jpg": "B", "dog/copy.JPG": "A", "train/deep.png": "C"}
    files |= {"cat/._1.jpg": "", "cat/Thumbs.db": "", "cat/film.mov": ""}
    root = make_export({wrapper + name: content for name, content in files.items()})
    dataset = folders.read(root, SourceOptions())
    assert summary(dataset) == {
        "cat/1.jpg": ("train", ("cat", "dog")),
        "dog/1.jpg": ("train", ("dog",)),
        "train/deep.png": ("train", ("train",)),
    }
    assert dataset.classes == ("cat", "dog", "train")
    assert sorted(map(len, dataset.findings.repairs.values())) == [1, 1]


def test_split_folders(make_export):
    files = {"train/cat/may/1.jpg": "A", "Valid/dog/1.jpg": "A", "test/2.jpg": "B", "3.jpg": "C"}
    dataset = folders.read(make_export(files), SourceOptions())
    assert summary(dataset) == {
        "train/cat/may/1.jpg": ("train", ("cat",)),
        "Valid/dog/1.jpg": ("val", ("dog",)),
        "test/2.jpg": ("test", ()),
    }
    assert [image.split for image in dataset.images if not image.labelled] == ["test"]
    assert dataset.findings.repairs["image in no tag's folder, left out"][0].endswith("3.jpg")


def test_empty_files_are_not_copies_of_each_other(make_export):
    dataset = folders.read(make_export({"a/1.jpg": "", "b/2.jpg": ""}), SourceOptions())
    assert len(dataset.images) == 2


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (["train/cat/1.jpg", "dog/2.jpg"], "looks like a split"),
        (["train/1.jpg", "test/2.jpg"], "no images in folders"),
        (["1.jpg"], "no images in folders"),
        ([], "no images in this folder"),
    ],
)
def test_unclear_layouts_are_refused(make_export, images, cause):
    with pytest.raises(UserError, match=cause):
        folders.read(make_export({}, images), SourceOptions())


@given(st.lists(st.sets(st.sampled_from("abcd"), min_size=1), min_size=1, max_size=6))
def test_tags_survive_being_filed(make_export, sets):
    files = {f"{tag}/{i}.jpg": str(i) for i, tags in enumerate(sets) for tag in tags}
    images = folders.read(make_export(files), SourceOptions()).images
    assert {int(image.image.stem): set(image.present) for image in images} == dict(enumerate(sets))
