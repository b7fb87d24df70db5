"""The tests that use a tool's own package are skipped where it is not installed."""

import json
from pathlib import Path

import pytest
from PIL import Image

from mlcls_tf.serving.tools import formats
from tfrecords_tools.base.errors import UserError

TAGS = {"p/a/x.jpg": ["<b> & é", "cat"], "p/b/x.jpg": [], "p/é #1+%20&.png": ["a/b", "p;q"]}
EXPECTED = {name: set(labels) for name, labels in TAGS.items()}


def test_label_studios_predictions_are_labels_only_once_submitted(tag, read_back):
    tag("labelstudio", TAGS)
    tasks = Path("tasks.json")
    first = json.loads(tasks.read_text())[0]
    assert first["data"] == {"image": "/data/local-files/?d=p/a/x.jpg"}
    assert first["predictions"][0]["score"] == 0.7
    with pytest.raises(UserError, match="predictions are not labels"):
        read_back()
    tasks.write_text(tasks.read_text().replace('"predictions"', '"annotations"'))
    assert read_back() == EXPECTED


def test_label_studio_accepts_the_tasks_under_their_config(tag):
    sdk = pytest.importorskip("label_studio_sdk.label_interface")
    tag("labelstudio", TAGS)
    interface = sdk.LabelInterface(Path("tasks.config.xml").read_text(encoding="utf-8"))
    interface.validate()
    tasks = json.loads(Path("tasks.json").read_text())
    assert all(interface.validate_task({"data": task["data"]}) for task in tasks)
    assert all(interface.validate_prediction(task["predictions"][0]) for task in tasks)
    (prediction,) = tasks[0]["predictions"]
    prediction["result"][0]["value"]["choices"] = ["unicorn"]
    assert not interface.validate_prediction(prediction)


def test_cvats_tags_read_back_as_model_labelled(tag, read_back, capsys):
    tag("cvat", TAGS)
    assert read_back() == EXPECTED
    assert "model-labelled tag or shape, which nobody changed: 4 " in capsys.readouterr().out
    labels = json.loads(Path("annotations.labels.json").read_text())
    assert len(labels) == 6 and labels[0] == {"name": "cat", "type": "tag", "attributes": []}


def test_cvat_gets_the_upright_size(tag):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (8, 6)).save("a.jpg", exif=exif)
    tag("cvat", {"a.jpg": []})
    assert 'name="a.jpg" width="6" height="8"' in Path("annotations.xml").read_text()


def test_datumaro_reads_cvats_tags(tag):
    datumaro = pytest.importorskip("datumaro")
    tag("cvat", TAGS)
    Path("p").rename("images")  # Datumaro looks for the photos there.
    dataset = datumaro.Dataset.import_from("annotations.xml", "cvat")
    names = dataset.categories()[datumaro.AnnotationType.label]
    found = {item.id: [names[each.label].name for each in item.annotations] for item in dataset}
    assert found == {name[2:-4]: labels for name, labels in TAGS.items()}


@pytest.mark.parametrize("to", ["labelstudio", "cvat"])
def test_an_edited_file_is_kept(tag, to):
    tag(to, TAGS)
    tag(to, TAGS)
    path = formats.paths_of(to, None)[0]
    path.write_text("Mine")
    with pytest.raises(UserError, match="has changed"):
        tag(to, TAGS)
    assert path.read_text() == "Mine"
    with pytest.raises(UserError, match="must be a file that ends in"):
        formats.paths_of(to, Path("tags.csv"))


@pytest.mark.parametrize("name", ["a\x01.jpg", "caf\udce9.jpg"])
def test_a_name_that_xml_cannot_hold_is_named(tag, name):
    with pytest.raises(UserError, match="Rename it"):
        tag("cvat", {name: []})
