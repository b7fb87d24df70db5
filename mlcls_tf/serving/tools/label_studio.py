"""Label Studio's tasks with pre-annotations, and the labelling config that they refer to."""

import contextlib
import itertools
import json
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from lxml import etree

from mlcls_tf.serving.rows import Tags
from mlcls_tf.serving.tools.job import Job, Writer
from tfrecords_tools.base import written

_IMAGE, _CONTROL = "image", "tags"


@contextlib.contextmanager
def writer(job: Job) -> Iterator[Writer]:
    """The file appears whole at the end, or not at all."""
    separators = itertools.chain(["\n"], itertools.repeat(",\n"))

    def write(photo: Path, found: Tags) -> None:
        # Label Studio serves only folders below its document root, and not that root itself.
        path = f"{job.folder.name}/{job.name_of(photo)}".lstrip("/")
        file.write(next(separators) + json.dumps(_task(path, found, job.model)))

    with (
        written.replacing(job.paths[0], overwrite=job.overwrite) as scratch,
        scratch.open("w", encoding="utf-8") as file,
    ):
        file.write("[")
        yield write
        file.write("\n]\n")
    job.write_settings(_labelling_config(job.classes))
    job.say(
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={job.folder.parent}. In a project, paste "
        f"{job.paths[1]} as the labelling config, add {job.folder} as local source storage "
        f"without syncing it, and import {job.paths[0]}."
    )


def _task(path: str, found: Tags, model: str) -> dict[str, object]:
    choices = {"from_name": _CONTROL, "to_name": _IMAGE, "type": "choices"}
    prediction = {
        "model_version": model,
        # That of the least certain class, so that sorting by it puts the doubtful photos first.
        "score": round(min(max(score, 1 - score) for score in found.scores.values()), 4),
        "result": [choices | {"value": {"choices": found.labels}}] if found.labels else [],
    }
    address = f"/data/local-files/?d={urllib.parse.quote(path, errors='surrogateescape')}"
    return {"data": {_IMAGE: address}, "predictions": [prediction]}


def _labelling_config(classes: Sequence[str]) -> str:
    view = etree.Element("View")
    etree.SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}")
    choices = etree.SubElement(view, "Choices", name=_CONTROL, toName=_IMAGE, choice="multiple")
    for name in classes:
        etree.SubElement(choices, "Choice", value=name)
    return etree.tostring(view, encoding="unicode", pretty_print=True)
