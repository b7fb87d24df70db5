import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.yolo import reader as yolo

LINE = "1 0.5 0.25 0.5 0.25\n"
DOG = Box("dog", 0.25, 0.125, 0.75, 0.375, relative=True)
NAMES = "names: [cat, dog]\n"


@pytest.fixture(scope="module")
def read(make_export):
    def read(files, images=("images/a.jpg",), below=""):
        return yolo.read(make_export(files, images) / below, SourceOptions())

    return read


def splits(dataset):
    assert dataset.findings.problems == []
    return {image.image.stem: image.split for image in dataset.images}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "nc: 2\n" + NAMES),
        (
            "data.yaml",
            "\ufeffpath: /gone\r\ntrain: C:\\x\\images\r\nnames:\r\n  1: dog\r\n  0: cat",
        ),
        ("pets.yml", "names:\n- cat\n- dog"),
        ("classes.txt", "cat \r\ndog\r\n\r\n"),
        ("labels/classes.txt", "0 cat\n1 dog"),
        ("obj.names", "cat\ndog"),
    ],
)
@pytest.mark.parametrize("as_source", [False, True])
def test_class_lists(read, name, text, as_source):
    dataset = read({name: text, "labels/a.txt": LINE}, below=name * as_source)
    assert dataset.classes == ("cat", "dog")
    assert [(i.source_id, i.split, i.boxes) for i in dataset.images] == [
        ("images/a.jpg", "train", (DOG,))
    ]
    assert (dataset.findings.repairs, dataset.findings.problems) == ({}, [])


def test_yaml_names_stay_text_and_build_nothing(read, tmp_path):
    call = f"!!python/object/apply:os.mkdir [{tmp_path / 'made'}]"
    text = f"download: {call}\nnames: [no, 007, null, 1.10]"
    assert read({"data.yaml": text, "labels/a.txt": LINE}).classes == ("no", "007", "null", "1.10")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("paths", "train", "val"),
    [
        ("train: ../train/images\nval: ../valid/images", "train/images", "valid/images"),
        ("train: /x/train/images\ntest: ../test/images", "images/train", "images/validation"),
        ("train: [/x/images/may]\nval: images/june", "images/may", "images/june"),
        ("", "train", "val"),
    ],
)
def test_splits_from_stale_paths_or_folder_names(read, paths, train, val):
    labels = {
        f"{name}.txt".replace("images", "labels"): LINE for name in (f"{train}/a", f"{val}/b")
    }
    dataset = read({"data.yaml": NAMES + paths, **labels}, [f"{train}/a.jpg", f"{val}/b.PNG"])
    assert splits(dataset) == {"a": "train", "b": "val"}
    assert [image.boxes for image in dataset.images] == [(DOG,), (DOG,)]


def test_a_folder_named_for_two_splits_is_only_trained_on(read):
    dataset = read({"data.yaml": NAMES + "train: images\nval: images", "labels/a.txt": LINE})
    assert splits(dataset) == {"a": "train"}
    assert len(dataset.findings.repairs["folder or list of two splits, kept in the first"]) == 1


def test_darknet_lists(read):
    files = {
        "obj.names": "cat\ndog",
        "train.txt": "data/obj/a.jpg",
        "valid.txt": "data\\obj\\b.jpg",
    }
    dataset = read({**files, "obj/a.txt": LINE}, ["obj/a.jpg", "obj/b.jpg", "obj/c.jpg"])
    assert splits(dataset) == {"a": "train", "b": "val"}
    assert len(dataset.findings.repairs["image in none of the splits, left out"]) == 1


def test_what_lacks_its_other_half_is_counted(read):
    files = {"data.yaml": NAMES, "labels/a.txt": "\n", "labels/z.txt": LINE}
    dataset = read(files, ["images/a.jpg", "images/b.jpg", "images/test/c.jpg", "plot.png"])
    assert [(i.boxes, i.labelled) for i in dataset.images] == [((), True), ((), True), ((), False)]
    assert {
        kind: [p.rsplit("/")[-1] for p in at] for kind, at in dataset.findings.repairs.items()
    } == {
        "empty label file, every class absent": ["a.txt"],
        "image without a label file, every class absent": ["b.jpg"],
        "test split without label files, every class unknown": ["c.jpg"],
        "label file without an image, left out": ["z.txt"],
        "image in none of the splits, left out": ["plot.png"],
    }


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff\r\n1.0\t.5  .25 5e-1 .25 \r\n",
        "1 0,5 0,25 0,5 0,25",
        "1,0.5,0.25,0.5,0.25",
        "1, 0.5, 0.25, 0.5, 0.25",
        "1 0.5 0.25 0.5 0.25 0.93",
        "1 0.25 0.2 0.75 0.125 0.5 0.375",
    ],
)
def test_spellings_of_a_box(read, line):
    assert read({"data.yaml": NAMES, "labels/a.txt": line}).images[0].boxes == (DOG,)


def test_keypoints_are_not_a_polygon(read):
    files = {"data.yaml": NAMES + "kpt_shape: [1, 2]", "labels/a.txt": LINE.strip() + " 0.9 0.9"}
    assert read(files).images[0].boxes == (DOG,)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3, max_size=8))
def test_a_polygon_gives_its_bounding_box(read, points):
    line = "0 " + " ".join(f"{x} {y}" for x, y in points)
    dataset = read({"data.yaml": NAMES, "labels/a.txt": line})
    xs, ys = map(sorted, zip(*points, strict=True))
    assert dataset.images[0].boxes == (Box("cat", xs[0], ys[0], xs[-1], ys[-1], relative=True),)
    assert len(dataset.findings.repairs["polygon read as its bounding box"]) == 1


def test_every_bad_line_is_named_in_one_run(read):
    lines = ["2 .5 .5 .1 .1", "0 .5 .5", "cat .5 .5 .1 .1", "0 120 80 30 30", "0 nan .5 .1 .1"]
    problems = read({"data.yaml": NAMES, "labels/a.txt": "\n".join(lines)}).findings.problems
    causes = ["class 2", "neither", "neither", "pixels", "neither"]
    for number, (problem, cause) in enumerate(zip(problems, causes, strict=True), start=1):
        assert f"a.txt, line {number}" in problem
        assert cause in problem


def test_one_label_file_for_two_images(read):
    dataset = read({"data.yaml": NAMES, "labels/a.txt": LINE}, ["images/a.jpg", "images/a.png"])
    assert "Rename one" in dataset.findings.problems[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no data.yaml"),
        ({"data.yaml": "names: [cat"}, "not valid YAML"),
        ({"data.yaml": "names: cat"}, "must list the classes"),
        ({"data.yaml": "names: {0: cat, 0: dog}"}, "each number one name"),
        ({"data.yaml": "nc: 3\n" + NAMES}, "`nc` is 3"),
        ({"classes.txt": "cat\n\ndog"}, "line 2: no class name"),
        ({"classes.txt": "cat\ndog", "labels/classes.txt": "dog\ncat"}, "different classes"),
        ({"data.yaml": NAMES, "notes/a.txt": LINE}, "has a label file"),
    ],
)
def test_unusable_exports_are_refused(read, files, cause):
    with pytest.raises(UserError, match=cause):
        read(files)


@pytest.mark.parametrize("points", ["0.3 0.2 2 0.6 0.3 2", "0.3 0.2 2", "0.0 0.0 0 0.0 0.0 0"])
def test_keypoints_are_told_from_a_polygon_without_data_yaml(read, points):
    files = {"classes.txt": "cat\ndog", "labels/a.txt": f"{LINE.strip()} {points}"}
    assert read(files).images[0].boxes == (DOG,)


def test_a_percent_encoded_label_file_is_its_images(read):
    files = {"classes.txt": "cat\ndog", "labels/no%C3%ABl%201.txt": LINE}
    assert read(files, ["images/no\u00ebl 1.jpg"]).images[0].boxes == (DOG,)


NEIGHBOURS = (
    "pets/images/train/a",
    "pets/images/val/b",
    "pets/images/old/c",
    "cars/images/train/z",
)


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("pets.yaml", "path: pets\ntrain: images/train\nval: images/val"),
        ("pets.yaml", "path: /gone/pets\ntrain: images/train\nval: images/val"),
        ("pets.yaml", "train: pets/images/train\nval: /gone/valid/images"),
        ("cars/pets.yaml", "path: ../pets\ntrain: images/train\nval: images/val"),
    ],
)
@pytest.mark.parametrize("as_source", [False, True])
def test_only_the_declared_folders_of_the_declared_dataset_are_read(read, name, paths, as_source):
    labels = {f"{stem}.txt".replace("images", "labels"): LINE for stem in NEIGHBOURS}
    images = [f"{stem}.jpg" for stem in NEIGHBOURS]
    dataset = read({name: NAMES + paths, **labels}, images, below=name * as_source)
    assert splits(dataset) == {"a": "train", "b": "val"}


def test_stale_paths_beside_several_datasets_are_refused(read):
    labels = {f"{stem}.txt".replace("images", "labels"): LINE for stem in NEIGHBOURS}
    with pytest.raises(UserError, match="cars/ or pets/"):
        read({"x.yaml": NAMES + "train: images/train", **labels}, [f"{s}.jpg" for s in NEIGHBOURS])
