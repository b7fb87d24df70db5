import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.tables import reader as tables
from tfrecords_tools.sources.vocabulary import Vocabulary

IMAGES = ("a.jpg", "b.jpg", "c.jpg")
CLEAN = {"a.jpg": {"cat", "dog"}, "b.jpg": {"dog"}, "c.jpg": set()}


@pytest.fixture(scope="module")
def read(make_export):
    def read(text, images=IMAGES, **flags):
        return tables.read(make_export({"t.csv": text}, images) / "t.csv", SourceOptions(**flags))

    return read


def tags(dataset):
    assert dataset.findings.problems == []
    return {image.image.name: set(image.present) for image in dataset.images}


def problem(dataset):
    (only,) = dataset.findings.problems
    return only


@pytest.mark.parametrize(
    "text",
    [
        "image,labels\na.jpg,cat;dog\nb.jpg,dog\nc.jpg,\n",
        "\ufeffimage,labels\r\na.jpg,cat;dog\r\nb.jpg,dog\r\nc.jpg,",
        "image,labels\ra.jpg,cat;dog\rb.jpg,dog\rc.jpg,\r",
        'sep=;\nimage;labels\na.jpg;"cat;dog"\nb.jpg;dog\nc.jpg;\n',
        "image;labels\na.jpg;cat;dog\nb.jpg;dog\nc.jpg\n",
        "image\tlabels\na.jpg\tcat,dog\nb.jpg\tdog\nc.jpg\t\n",
        "Images,,\n\n File Name ,TAGS,\n,,\na.jpg,cat|dog,\n\nb.jpg,dog,\nc.jpg,,\n",
        'image, labels\na.jpg, " cat , dog,cat,"\nb.jpg , dog\nc.jpg, \n',
        'image,labels\na.jpg,"cat\ndog"\nimage,labels\nb.jpg,dog\nc.jpg,\n',
        'image,labels\na.jpg,"[""cat"", ""dog""]"\nb.jpg,"[""dog""]"\nc.jpg,[]\n',
        "image,labels\na.jpg,\"['cat', 'dog']\"\nb.jpg,\"('dog',)\"\nc.jpg,()\n",
        "image,labels\na.jpg,['cat' 'dog']\nb.jpg,{'dog'}\nc.jpg,[ ]\n",
        'image,labels\na.jpg,"[cat, dog]"\nb.jpg,[dog]\nc.jpg,\n',
        "image,labels\na.jpg,cat\uff0cdog\nb.jpg,dog\nc.jpg,\n",
        "image,labels,cat,dog\na.jpg,,1,1\nb.jpg,,0,1\nc.jpg,,0,0\n",
        "label,id\ncat,a\ndog,b\ndog,a\n,c\n",
        "image,tag 1,tag 2\na.jpg,cat,dog\nb.jpg,,dog\nc.jpg,,\n",
        "ImageID,LabelName,Confidence\na,cat,1\na,dog,1\nb,cat,0\nb,dog,1\nc,dog,0\n",
        "image,labels,cat,dog\na.jpg,cat;dog,0.9,0.8\nb.jpg,dog,0.1,0.7\nc.jpg,,0.0,0.2\n",
        "image,cat,dog\na.jpg,1,1\nb.jpg,0,1\nc.jpg,0,0\n",
        "image,cat,dog\na.jpg,TRUE,yes\nb.jpg,False,1.0\nc.jpg,no,0.0\n",
        "image;cat;dog\na.jpg;1,0;1,0\nb.jpg;0,0;1,0\nc.jpg;0;0\n",
        "image,cat,dog\na.jpg,x,X\nb.jpg,,x\nc.jpg, ,\n",
        "image,cat,dog\na.jpg,1,1\nb.jpg,-1,1\nc.jpg,-1,-1\n",
        ",image,cat,notes,dog\n0,a.jpg,1,blurred,1\n1,b.jpg,0,,1\n2,c.jpg,0,,0\n",
    ],
)
def test_every_way_of_saving_gives_the_clean_result(read, text):
    dataset = read(text)
    assert tags(dataset) == CLEAN
    assert dataset.classes == ("cat", "dog")
    assert all(image.labelled and not image.unknown for image in dataset.images)


def test_spaces_alone_are_ambiguous_until_the_flag_decides(read):
    text = "image_name,tags\na,haze primary water\nb,primary\nc,\n"
    assert "line 2" in problem(read(text))
    assert "--tag_separator=space" in problem(read(text))
    assert tags(read(text, tag_separator="space"))["a.jpg"] == {"haze", "primary", "water"}
    assert tags(read(text, tag_separator=";"))["a.jpg"] == {"haze primary water"}


@pytest.mark.parametrize(
    "rows",
    [
        "a,traffic light;car\nb,stop sign",
        "a,traffic light\na,car\nb,stop sign",
        "a,['traffic light' 'car']\nb,['stop sign']",
    ],
)
def test_spaces_are_plain_where_tags_are_listed_another_way(read, rows):
    expected = {"a.jpg": {"traffic light", "car"}, "b.jpg": {"stop sign"}}
    assert tags(read(f"image,labels\n{rows}")) == expected


def test_one_stray_semicolon_does_not_hide_space_separated_tags(read):
    text = "image,tags\na,haze;water\nb,haze water\nc,water haze\n"
    assert "--tag_separator=space" in problem(read(text))


def test_a_comma_beside_another_separator_is_ambiguous(read):
    text = 'image,labels\na,"Paris, France;city"\nb,city\n'
    assert "--tag_separator" in problem(read(text))
    assert tags(read(text, tag_separator=";"))["a.jpg"] == {"Paris, France", "city"}
    assert tags(read('image,labels\na,"x,y;z"\nb,x|y\nc,z'))["a.jpg"] == {"x", "y", "z"}


@pytest.mark.parametrize("cell", ["", "-1", "NaN"])
def test_blanks_beside_zeros_need_the_flag(read, cell):
    text = f"image,cat,dog\na.jpg,1,0\nb.jpg,{cell},1\n"
    assert "line 3" in problem(read(text))
    assert "--blank_labels" in problem(read(text))
    for flag, unknown in (("absent", ()), ("unknown", ("cat",))):
        dataset = read(text, blank_labels=flag)
        assert tags(dataset) == {"a.jpg": {"cat"}, "b.jpg": {"dog"}}
        assert [image.unknown for image in dataset.images] == [(), unknown]


def test_odd_class_names_stay_text(read):
    names = {"NA", "None", "007", "a/b", "<b>", "=1+1", "photo", "tag"}
    assert tags(read("image,labels\na.jpg,'=1+1;NA;None;007;a/b;<b>;photo;tag"))["a.jpg"] == names
    wide = "file,tag,photo,NA,None,007,a/b,<b>,'=1+1\na.jpg,1,1,1,1,1,1,1,1"
    assert tags(read(wide))["a.jpg"] == names


def test_spellings_of_a_class_become_one(read):
    dataset = read("image,labels\na,Cat;caf\u00e9\nb,cat ;cafe\u0301\nc,cat")
    assert Vocabulary(dataset).classes == ("caf\u00e9", "cat")
    assert len(dataset.findings.repairs["class spelling merged"]) == 2


def test_paths_splits_and_groups(read):
    text = "image,labels,Split,group\nx\\a.jpg,cat,Valid,g\nb,cat,TRAIN,g\nc.jpg,dog,test,\n"
    dataset = read(text, images=["x/a.jpg", "x/b.PNG", "c.jpg", "d.jpg"])
    assert [(i.source_id, i.image.name, i.split, i.group) for i in dataset.images] == [
        ("x/a.jpg", "a.jpg", "val", "g"),
        ("b", "b.PNG", "train", "g"),
        ("c.jpg", "c.jpg", "test", ""),
    ]
    (unused,) = dataset.findings.repairs["image that no annotation names, left out"]
    assert unused.endswith("d.jpg")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg,cat\nb.jpg,dog", "no header"),
        ("", "no header"),
        ("image,labels\n", "no rows"),
        ("image,labels\na.jpg,caf\u00e9".encode("cp1252"), "UTF-8"),
        ('image,labels\na.jpg,"cat\nb.jpg,dog', "line 2"),
        ("image,labels\na.jpg,['cat'", "as a list"),
        ('image,labels\na.jpg,"[0, 1, 0]"', "names no classes"),
        ("image,labels\n,cat", "names no image"),
        ("image,labels,split\na.jpg,cat,fold3", "'fold3'"),
        ("image,labels,split\na.jpg,cat,", "split ''"),
        ("image,labels,group\na.jpg,cat,x\na.jpg,dog,y", "group 'x'"),
        ("image,notes,labels\na.jpg,big, red,cat\nb.jpg,,cat", "4 cells under 3 headers"),
        ("image,labels\na.jpg,cat\0", "line 2: a NUL"),
        ("image,category,cat,dog\na.jpg,indoor,1,0", "or in the 0/1 columns"),
        ("image,animals\na.jpg,cat", "no `labels` column"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,maybe,0", "line 3: 'maybe' under 'cat'"),
        ("image,cat,dog\na.jpg,1,0\na.jpg,0,0", "both present and absent"),
        ("image,,dog\na.jpg,1,0", "column 2 has no header"),
        ("image,cat,group\na.jpg,1,0", "is `group` a class"),
    ],
)
def test_problems_name_the_file_and_the_cause(read, text, cause):
    message = problem(read(text))
    assert "t.csv" in message
    assert cause in message


def test_all_problems_come_in_one_run(read):
    problems = read("image,labels\nx.jpg,a b\ny.jpg,a\n").findings.problems
    assert ["x.jpg" in problems[0], "y.jpg" in problems[1], "space" in problems[2]] == [True] * 3


def test_a_folder_of_tables(make_export):
    files = {
        "train.csv": "image,cat,dog\na.jpg,1,0",
        "validation.csv": "image,Cat\nb.jpg,1",
        "test.csv": "image\nc.jpg",
        "sample_submission.csv": "image,labels",
    }
    dataset = tables.read(make_export(files, IMAGES), SourceOptions())
    assert {i.split: (i.present, i.unknown, i.labelled) for i in dataset.images} == {
        "train": (("cat",), (), True),
        "val": (("Cat",), ("dog",), True),
        "test": ((), (), False),
    }
    assert len(dataset.findings.repairs["table left out"]) == 1


def test_a_table_in_each_splits_folder(make_export):
    files = {f"{split}/_classes.csv": "filename, cat\na.jpg, 1" for split in ("train", "valid")}
    root = make_export(files, ["train/a.jpg", "valid/a.jpg"])
    found = {image.split: image.image for image in tables.read(root, SourceOptions()).images}
    assert found == {"train": root / "train/a.jpg", "val": root / "valid/a.jpg"}


def test_a_folder_with_no_clear_table(make_export):
    with pytest.raises(UserError, match=r"no train\.csv"):
        tables.read(make_export({"a.csv": "", "b.csv": ""}), SourceOptions())


NAMES = st.text("ab é<=/0\"'", min_size=1, max_size=5).map(lambda name: f"c{name}c")


@given(st.lists(st.sets(NAMES, max_size=3), min_size=3, max_size=3), st.sampled_from(",;\t"))
def test_the_three_shapes_agree(read, sets, delimiter):
    sets[0] |= {"first", "second"}
    expected = dict(zip(IMAGES, sets, strict=True))
    classes = sorted(set().union(*sets))
    for header, rows in [
        (["labels"], [[image, ";".join(found)] for image, found in expected.items()]),
        (["labels"], [[image, json.dumps(list(found))] for image, found in expected.items()]),
        (["labels"], [[image, repr(list(found))] for image, found in expected.items()]),
        (["label"], [[image, tag] for image, found in expected.items() for tag in found or [""]]),
        (classes, [[i, *(int(c in found) for c in classes)] for i, found in expected.items()]),
    ]:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([["image", *header], *rows])
        assert tags(read(text.getvalue())) == expected


def test_readers_of_plain_files_import_no_tensorflow():
    code = (
        "import sys; from tfrecords_tools.sources import coco, folders, iaprtc12; "
        "import tfrecords_tools.sources.tables.reader, tfrecords_tools.sources.yolo.reader; "
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(tables.__file__).parents[3])
