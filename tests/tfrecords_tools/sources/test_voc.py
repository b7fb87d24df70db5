import collections
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.encoding import class_states
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.voc import reader as voc
from tfrecords_tools.sources.vocabulary import Vocabulary

STATES = {"1": PRESENT, "0": UNKNOWN, "-1": ABSENT}


def bndbox(xmin=11, ymin=21, xmax=30, ymax=40):
    corners = f"<xmin>{xmin}</xmin><xmax>{xmax}</xmax><ymin>{ymin}</ymin><ymax>{ymax}</ymax>"
    return f"<bndbox>{corners}</bndbox>"


def item(name="cat", inside=None):
    return f"<object>{bndbox() if inside is None else inside}<name>{name}</name></object>"


def xml(*items, filename="", size="<size><width>100</width><height>50</height></size>"):
    return f"<annotation><filename>{filename}</filename>{size}{''.join(items)}</annotation>"


def read(folder, files):
    """The reader opens no image, so empty files stand in for them."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return voc.read(folder, SourceOptions())


def only(folder, text):
    dataset = read(folder, {"a.jpg": "", "a.xml": text})
    assert not dataset.findings.problems
    (image,) = dataset.images
    return image


def labelled(dataset):
    assert not dataset.findings.problems
    return [(i.split, i.source_id, *(box.label for box in i.boxes)) for i in dataset.images]


def repairs(dataset):
    found = dataset.findings.repairs
    return {kind: [Path(place).name for place in places] for kind, places in found.items()}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ((11, 21, 30, 40), (10, 20, 30, 40)),
        ((1, 1, 100, 50), (0, 0, 100, 50)),
        ((0, 0, 100, 50), (0, 0, 100, 50)),
        ((10.5, " 20.25 ", "3e1", 40), (10.5, 20.25, 30, 40)),
        ((30, 40, 11, 21), (30, 40, 10, 20)),
        ((7, 21, 7, 40), (7, 20, 7, 40)),
    ],
)
def test_corners(tmp_path, written, expected):
    assert only(tmp_path, xml(item(inside=bndbox(*written)))).boxes == (Box("cat", *expected),)


def test_only_an_objects_own_name_and_box_count(tmp_path):
    part = f"<part><name>head</name>{bndbox(1, 1, 2, 2)}</part>"
    attributes = (
        "<attributes><attribute><name>difficult</name><value>1</value></attribute></attributes>"
    )
    image = only(tmp_path, xml(item("person", part + attributes + bndbox())))
    assert image.boxes == (Box("person", 10, 20, 30, 40),)


@pytest.mark.parametrize("text", ["", "0", "Unspecified", "false", "1", " True "])
def test_difficult(tmp_path, text):
    image = only(tmp_path, xml(item(inside=f"{bndbox()}<difficult>{text}</difficult>")))
    assert image.boxes[0].difficult == (text in ("1", " True "))


@pytest.mark.parametrize("size", ["", "<size/>", "<size><width>0</width><height>0</height></size>"])
def test_a_missing_size_is_left_to_the_image(tmp_path, size):
    assert only(tmp_path, xml(item(), size=size)).size is None


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + xml(item("é")),
        "\r\n<?xml version='1.0'?><!-- note -->" + xml(item("<![CDATA[ é ]]>")),
        ("<?xml version='1.0' encoding='ISO-8859-1'?>" + xml(item("é"))).encode("latin-1"),
        xml(item("é")).encode("utf-16"),
        ("<?xml version='1.0' encoding='gb2312'?>" + xml(item("é"))).encode("gb2312"),
        xml(item("é")).replace("<annotation>", "<annotation xmlns='urn:x' verified='yes'>"),
        xml(f"<objects>{item('é')}</objects>").replace("annotation", "Annotation"),
    ],
    ids=["bom", "comment", "latin-1", "utf-16", "gb2312", "namespace", "wrapped"],
)
def test_other_spellings_of_one_file(tmp_path, text):
    image = only(tmp_path, text)
    assert (image.boxes, image.size) == ((Box("é", 10, 20, 30, 40),), (100, 50))


def test_a_polygon_keeps_its_label_and_no_objects_is_a_negative(tmp_path):
    polygon = xml(item("fern", "<polygon><x1>1</x1></polygon>"))
    dataset = read(tmp_path, {"a.jpg": "", "a.xml": polygon, "b.jpg": "", "b.xml": xml()})
    assert dataset.classes == ("fern",)
    assert [(i.present, i.labelled) for i in dataset.images] == [(("fern",), True), ((), True)]
    assert repairs(dataset) == {"object without a box, its label kept": ["a.xml"]}


ENTITY = '<!DOCTYPE a [<!ENTITY e "cat">]>' + xml(item("&e;"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not readable XML"),
        (xml(item())[:-5], "not readable XML"),
        (xml(item(), item(" ")), "object 2: it has no <name>"),
        (xml(item(inside=bndbox("12,5"))), "<xmin> should be a number"),
        (xml(item(inside=bndbox("nan"))), "<xmin> should be a number"),
        (xml(item(inside="<bndbox><xmin>1</xmin></bndbox>")), "<ymin> should be a number"),
        ("<annotations/>", "not VOC XML"),
        (ENTITY, "entities"),
        (ENTITY.encode("utf-16"), "entities"),
    ],
)
def test_broken_xml_is_named(tmp_path, text, cause):
    (problem,) = read(tmp_path, {"a.jpg": "", "a.xml": text}).findings.problems
    assert problem.startswith(str(tmp_path / "a.xml"))
    assert cause in problem


def test_xml_is_matched_by_its_stem_then_by_its_filename(tmp_path):
    dataset = read(
        tmp_path,
        {
            **dict.fromkeys(["img/a.JPG", "img/b.jpeg", "img/c.png", "img/d.jpg", "img/e.jpg"], ""),
            **dict.fromkeys(["img/._a.JPG", "__MACOSX/a.xml", "img/Thumbs.db"], ""),
            "xml/a.xml": xml(item("A"), filename="b.jpeg"),
            "xml/b.jpeg.xml": xml(item("B")),
            "xml/renamed.xml": xml(item("C"), filename="C:\\Users\\x\\c"),
            "xml/D.XML": xml(item("D")),
            "xml/orphan.xml": xml(item("E"), filename="a.JPG"),
        },
    )
    assert labelled(dataset) == [("train", name, name.upper()) for name in "abcd"]
    assert dataset.classes == ("A", "B", "C", "D")
    assert repairs(dataset) == {
        "image found by <filename>": ["renamed.xml"],
        "XML without an image left out": ["orphan.xml"],
        "image without XML left out": ["e.jpg"],
    }


@pytest.mark.parametrize(
    ("images", "xmls"), [("{}", "{}"), ("JPEGImages/{}", "Annotations/{}"), ("{}/pics", "{}/notes")]
)
def test_one_stem_in_several_folders(tmp_path, images, xmls):
    files = {f"{xmls.format(day)}/a.xml": xml(item(day)) for day in ("mon", "tue", "wed")}
    files |= {f"{images.format(day)}/a.jpg": "" for day in ("mon", "tue")}
    dataset = read(tmp_path, files)
    assert labelled(dataset) == [("train", f"{images.format(d)}/a.jpg", d) for d in ("mon", "tue")]
    assert repairs(dataset) == {"XML without an image left out": ["a.xml"]}


def test_a_namesake_in_another_days_folder_is_another_photo(tmp_path):
    files = dict.fromkeys(["mon/pics/a.jpg", "tue/pics/b.jpg", "tue/pics/c.jpg"], "")
    files |= dict.fromkeys(["mon/notes/a.xml", "tue/notes/b.xml", "mon/notes/c.xml"], xml(item()))
    assert repairs(read(tmp_path, files)) == {
        "XML without an image left out": ["c.xml"],
        "image without XML left out": ["c.jpg"],
    }


@pytest.mark.parametrize(
    ("folders", "splits"),
    [("extra train valid", "train train val"), ("kitchen test", "train train"), ("test", "test")],
)
def test_without_lists_folders_may_name_the_splits(tmp_path, folders, splits):
    files = {f"{name}/a.{kind}": xml() for name in folders.split() for kind in ("jpg", "xml")}
    assert [image.split for image in read(tmp_path, files).images] == splits.split()


def test_filename_decides_between_two_extensions(tmp_path):
    dataset = read(tmp_path, {"a.jpg": "", "a.png": "", "a.xml": xml(item(), filename="a.png")})
    assert labelled(dataset) == [("train", "a.png", "cat")]
    (problem,) = read(tmp_path, {"a.xml": xml(item(), filename="a")}).findings.problems
    assert "Put the right name in its <filename>" in problem


def devkit(stems, **lists):
    files = {f"JPEGImages/{stem}.jpg": "" for stem in stems}
    files |= {f"Annotations/{stem}.xml": xml(item()) for stem in stems}
    return files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}


@pytest.mark.parametrize(
    ("lists", "splits"),
    [
        ({"train": "a", "val": "b 1", "trainval": "a\nb 1", "test": "c"}, "train val test"),
        ({"trainval": "a\nb 1", "valid": "b 1", "test": "c"}, "train val test"),
        ({"default": "\ufeffa \r\n\r\nb 1.jpg\r\nx\\JPEGImages\\c.jpg\r\na"}, "train train train"),
        ({"train": "a\nb 1\nc", "val": "", "cat_train": "a  1\nb 1\t1"}, "train train train"),
        ({"cat_train": "a.jpg 1", "cat_val": "c.jpg 1"}, "train train train"),
    ],
)
def test_lists_give_the_splits(tmp_path, lists, splits):
    dataset = read(tmp_path, devkit(["a", "b 1", "c"], **lists) | {"SegmentationClass/a.png": ""})
    assert [row[0] for row in sorted(labelled(dataset), key=lambda row: row[1])] == splits.split()


def test_cvats_tags_in_the_per_class_lists_join_the_boxes(tmp_path):
    lists = {"cat_default": "a -1", "night_default": "a  1", "background_default": "a -1"}
    dataset = read(tmp_path, devkit("ab", default="# first batch\na\nb", **lists))
    vocabulary = Vocabulary(dataset)
    assert vocabulary.classes == ("cat", "night")
    assert [class_states(i, vocabulary).tolist() for i in dataset.images] == [[1, 1], [1, 0]]
    assert dataset.explicit_absence


def test_lists_of_images_with_their_xml_give_the_splits(tmp_path):
    lists = {
        "train_list.txt": "JPEGImages/a 1.jpg Annotations/a 1.xml\n",
        "valid.txt": "./JPEGImages/b.jpg\t./Annotations/b.xml\r\n",
    }
    dataset = read(tmp_path, devkit(["a 1", "b"]) | lists)
    assert labelled(dataset) == [("train", "a 1", "cat"), ("val", "b", "cat")]


def test_unlisted_xml_is_left_out_and_a_test_image_without_labels_is_unknown(tmp_path):
    files = devkit("ab", train="a\nc", test="d") | {"JPEGImages/c.jpg": "", "JPEGImages/d.jpg": ""}
    dataset = read(tmp_path, files)
    assert {image.source_id: image.labelled for image in dataset.images} == {"a": True, "d": False}
    assert repairs(dataset) == {
        "XML in no list left out": ["b.xml"],
        "image without XML left out": ["c.jpg"],
        "image without labels, every class unknown": ["d.jpg"],
    }


def test_a_test_split_with_withheld_labels_ignores_partial_xml(tmp_path):
    dataset = read(tmp_path, devkit("ab", train="a", test="b", cat_train="a -1", cat_test="b  0"))
    assert {image.source_id: image.labelled for image in dataset.images} == {"a": True, "b": False}
    assert repairs(dataset)["per-class list that disagrees, the XML used"] == ["a.xml"]


@given(st.lists(st.tuples(*[st.sampled_from(list(STATES))] * 2), min_size=1, max_size=4))
def test_per_class_lists_label_images_without_xml(tmp_path_factory, rows):
    files = {f"JPEGImages/{number}.jpg": "" for number in range(len(rows))}
    for column, name in enumerate(["potted_plant", "train"]):
        text = "".join(f"{number} {row[column]:>2}\n" for number, row in enumerate(rows))
        files[f"ImageSets/Main/{name}_val.txt"] = text
    dataset = read(tmp_path_factory.mktemp("lists"), files)
    vocabulary = Vocabulary(dataset)
    assert vocabulary.classes == ("potted_plant", "train")
    assert [(i.split, class_states(i, vocabulary).tolist()) for i in dataset.images] == [
        ("val", [STATES[value] for value in row]) for row in rows
    ]


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"train": "a\nb"}, "it names 'b', and there is no such image"),
        ({"train": "a", "cat_train": "a 1\nb yes"}, "'b yes' should be an id, then 1, 0 or -1"),
        ({"train": "a", "cat_train": "a 1\na -1"}, "two different labels"),
        ({"train": "\u00e9".encode("cp1252")}, "UTF-8"),
    ],
)
def test_broken_lists_are_named(tmp_path, lists, cause):
    (problem,) = read(tmp_path, devkit("a", **lists)).findings.problems
    assert "train.txt" in problem
    assert cause in problem


def test_the_two_halves_of_a_year_are_one_source_and_two_years_are_not(tmp_path):
    files = {f"one/VOCdevkit/VOC2007/{k}": v for k, v in devkit("a", train="a").items()}
    files |= {f"two/VOCdevkit/VOC2007/{k}": v for k, v in devkit("b", test="b").items()}
    assert labelled(read(tmp_path, files)) == [("train", "a", "cat"), ("test", "b", "cat")]
    with pytest.raises(UserError, match="VOC2007 and VOC2012"):
        read(tmp_path, {f"VOC2012/{k}": v for k, v in devkit("c", train="c").items()})


@pytest.mark.parametrize(
    ("files", "message"), [({"a.xml": xml()}, "no images"), ({"a.jpg": ""}, "no XML files")]
)
def test_half_a_source(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files)


@pytest.fixture(scope="module")
def real_devkit(real_data, tmp_path_factory):
    """Every real annotation, with an empty file for each image."""
    folder = tmp_path_factory.mktemp("voc")
    with tarfile.open(real_data / "voc_annotations.tar.xz") as tar:
        for member in tar:
            path = folder / member.name
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.write_bytes(tar.extractfile(member).read())
            if path.suffix == ".xml":
                path.with_suffix(".jpg").touch()
    return folder / "VOCdevkit"


@pytest.mark.parametrize(
    ("year", "splits", "rows", "unlisted"),
    [
        ("VOC2007", {"train": 2501, "val": 2510, "test": 4952}, 299_480, 0),
        ("VOC2012", {"train": 5717, "val": 5823}, 461_600, 5585),
    ],
)
def test_real_xml_agrees_with_every_row_of_the_class_lists(
    real_devkit, year, splits, rows, unlisted
):
    lists = {path: path.read_text() for path in (real_devkit / year).glob("ImageSets/Main/*_*.txt")}
    for path in lists:
        path.unlink()  # The reader must get there from the XML alone.
    dataset = voc.read(real_devkit / year, SourceOptions())
    assert not dataset.findings.problems
    assert collections.Counter(image.split for image in dataset.images) == splits
    assert len(dataset.findings.repairs["XML in no list left out"]) == unlisted
    vocabulary = Vocabulary(dataset)
    states = {i.source_id: class_states(i, vocabulary).tolist() for i in dataset.images}
    agreeing = 0
    for path, text in lists.items():
        column = vocabulary.classes.index(path.stem.split("_")[0])
        pairs = map(str.split, text.splitlines())
        agreeing += sum(states[name][column] == STATES[value] for name, value in pairs)
    assert agreeing == rows


def test_a_real_export_converts(real_data, tmp_path):
    records = Records(ensure_records(SourceOptions("voc", str(real_data / "bccd"), str(tmp_path))))
    assert records.classes == ("Platelets", "RBC", "WBC")
    assert records.splits == {"train": 205, "val": 87, "test": 72}
