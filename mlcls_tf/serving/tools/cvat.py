"""Tags in "CVAT for images 1.1", and the labels that a task needs before it can import them."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from lxml import etree

from mlcls_tf.serving.rows import Tags
from mlcls_tf.serving.tools.job import Job, Writer
from tfrecords_tools.base import written
from tfrecords_tools.images import decoding
from tfrecords_tools.sources.xml_files import Element

# Where no frame has an image's name, CVAT takes its id as the frame's number. Ids past any task's
# last frame make that an error, where small ones would put the tags on other photos.
_FIRST_ID = 100_000_000


@contextlib.contextmanager
def writer(job: Job) -> Iterator[Writer]:
    """The file appears whole at the end, or not at all."""
    ids = itertools.count(_FIRST_ID)

    def write(photo: Path, found: Tags) -> None:
        image = etree.Element("image", id=str(next(ids)), name=job.name_of(photo))
        width, height = decoding.upright_size(decoding.read_image(photo))
        image.attrib.update({"width": str(width), "height": str(height)})
        for label in found.labels:
            etree.SubElement(image, "tag", label=label, source="auto")
        file.write(_text(image))

    with (
        written.replacing(job.paths[0], overwrite=job.overwrite) as scratch,
        scratch.open("w", encoding="utf-8") as file,
    ):
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(f"<annotations>\n<version>1.1</version>\n{_text(_meta(job.classes))}")
        yield write
        file.write("</annotations>\n")
    labels = [{"name": name, "type": "tag", "attributes": []} for name in job.classes]
    job.write_settings(json.dumps(labels, indent=2) + "\n")
    job.say(
        f"In CVAT, make a task of the photos in {job.folder}, with {job.paths[1]} pasted as its "
        f'raw labels. Then upload {job.paths[0]} as annotations in the format "CVAT 1.1".'
    )


def _meta(classes: Sequence[str]) -> Element:
    meta = etree.Element("meta")
    task = etree.SubElement(meta, "task")
    etree.SubElement(task, "mode").text = "annotation"
    labels = etree.SubElement(task, "labels")
    for name in classes:
        label = etree.SubElement(labels, "label")
        etree.SubElement(label, "name").text = name
        etree.SubElement(label, "type").text = "tag"
        etree.SubElement(label, "attributes")
    return meta


def _text(element: Element) -> str:
    return etree.tostring(element, encoding="unicode", pretty_print=True)
