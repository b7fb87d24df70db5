import collections
import struct
import tarfile

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import iaprtc12
from tfrecords_tools.sources.options import SourceOptions


def hvecs(*rows):
    return b"".join(struct.pack(f"<{len(row) + 1}H", len(row), *row) for row in rows)


TRAIN = hvecs([1, 0, 1], [0, 1, 0])
FILES = {
    "iaprtc12_dictionary.txt": "sky\nsea\nman\n",
    "iaprtc12_train_list.txt": "00/25\r\n01/1003\r\n\r\n",
    "iaprtc12_train_annot.hvecs": TRAIN,
    "iaprtc12_test_list.txt": "00/26",
    "iaprtc12_test_annot.hvecs": hvecs([0, 0, 0]),
}
IMAGES = [f"iaprtc12/images/{name}.jpg" for name in ("00/25", "01/1003", "00/26", "00/27")]


@pytest.mark.parametrize("folder", ["", "split/"])
def test_rows_follow_the_list_and_columns_the_dictionary(make_export, folder):
    root = make_export({folder + name: content for name, content in FILES.items()}, IMAGES)
    dataset = iaprtc12.read(root, SourceOptions())
    assert [(i.source_id, i.split, i.present, i.image) for i in dataset.images] == [
        ("00/25", "train", ("sky", "man"), root / IMAGES[0]),
        ("01/1003", "train", ("sea",), root / IMAGES[1]),
        ("00/26", "test", (), root / IMAGES[2]),
    ]
    assert dataset.classes == ("sky", "sea", "man")
    assert list(dataset.findings.repairs.values()) == [[str(root / IMAGES[3])]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TRAIN[:-3], "cut short in row 2"),
        (TRAIN[:8], "1 rows, but iaprtc12_train_list.txt has 2"),
        (b"", "0 rows"),
        (hvecs([1, 0], [0, 1]), "2 labels, but iaprtc12_dictionary.txt has 3"),
        (hvecs([1, 0, 1], [0, 7, 0]), "row 2 is not"),
    ],
)
def test_a_wrong_matrix_and_a_missing_image_are_named_together(make_export, content, cause):
    root = make_export(FILES | {"iaprtc12_train_annot.hvecs": content}, IMAGES[1:])
    missing, matrix = iaprtc12.read(root, SourceOptions()).findings.problems
    assert "iaprtc12_train_list.txt, line 1: no image '00/25'" in missing
    assert "iaprtc12_train_annot.hvecs" in matrix
    assert cause in matrix


def test_an_image_listed_twice(make_export):
    root = make_export(FILES | {"iaprtc12_train_list.txt": "00/25\n00\\25"}, IMAGES)
    assert "on line 1 too" in iaprtc12.read(root, SourceOptions()).findings.problems[0]


@pytest.mark.parametrize(
    ("files", "images", "cause"), [({}, IMAGES, "lacks iaprtc12_dict"), (FILES, [], "no images")]
)
def test_half_a_source_says_what_to_add(make_export, files, images, cause):
    with pytest.raises(UserError, match=cause):
        iaprtc12.read(make_export(files, images), SourceOptions())


def test_the_real_split(real_data, tmp_path):
    with tarfile.open(real_data / "iaprtc12_split.tar.bz2") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        for line in content.decode().split() if name.endswith("list.txt") else []:
            image = tmp_path / f"iaprtc12/images/{line}.jpg"
            image.parent.mkdir(parents=True, exist_ok=True)
            image.touch()
    dataset = iaprtc12.read(tmp_path, SourceOptions())
    images = collections.Counter(image.split for image in dataset.images)
    labels = collections.Counter(image.split for image in dataset.images for _ in image.present)
    assert images == {"train": 17_665, "test": 1_962}
    assert labels == {"train": 101_188, "test": 11_053}
    assert (len(dataset.classes), dataset.findings.problems) == (291, [])
