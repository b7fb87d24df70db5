"""Label Studio's exports: JSON and JSON-MIN here, and CSV through the reader of tables."""

import collections
import dataclasses
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import signatures
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, export_root
from tfrecords_tools.sources.label_studio.results import Answer
from tfrecords_tools.sources.label_studio.tasks import Entry, read_tasks
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import split_named_by
from tfrecords_tools.sources.text_files import read_json


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads one export, or every export in a folder."""
    findings = Findings()
    exports = {}
    for path in signatures.files_of("labelstudio", source, findings):
        with findings.collecting():
            document = read_json(path)
            entries = document if isinstance(document, list) else [document]
            if not all(isinstance(entry, dict) for entry in entries):
                raise UserError(f"{path}: it is not a list of tasks. Export it again.")
            exports[path] = [
                (f"{path}, task {entry.get('id', number)}", entry)
                for number, entry in enumerate(entries, 1)
            ]
    return dataset_of(exports, source, findings)


def dataset_of(exports: dict[Path, list[Entry]], source: Path, findings: Findings) -> Dataset:
    """The dataset of each file's tasks or rows. An image's annotations are merged by vote."""
    root = export_root(source)
    finder = ImageFinder(root, findings)
    found: dict[tuple[str, Path], tuple[AnnotatedImage, list[Answer]]] = {}
    for path, entries in exports.items():
        split = split_named_by(path.relative_to(root).parts) or "train"
        for task in read_tasks(entries, str(path), findings):
            if file := finder.find(task.image, [path.parent, root], split, task.where):
                image = AnnotatedImage(finder.id_of(file), split, file, task.where)
                found.setdefault((split, file), (image, []))[1].extend(task.answers)
    finder.count_unused(everywhere=source.is_dir())
    if found and not any(answers for _, answers in found.values()):
        findings.problem(
            source,
            "no task has a submitted annotation, and predictions are not labels. Submit the "
            "tasks in Label Studio, and export again.",
        )
    names = _names_of_choices([answer for _, answers in found.values() for answer in answers])
    images = [_vote(image, answers, names, findings) for image, answers in found.values()]
    return Dataset.of(images, findings, exports)


def _names_of_choices(answers: list[Answer]) -> dict[tuple[str, str], str]:
    """Each choice's class. One that several controls offer, such as `Yes`, names its control."""
    choices = {choice for answer in answers for choice in answer.choices}
    controls = collections.Counter(name for _, name in choices)
    return {
        (control, name): name if controls[name] == 1 else f"{control}: {name}"
        for control, name in choices
    }


def _vote(
    image: AnnotatedImage,
    answers: list[Answer],
    names: dict[tuple[str, str], str],
    findings: Findings,
) -> AnnotatedImage:
    """A class is present if most annotators gave it, and unknown if half did."""
    if not answers:
        findings.repair("task without an annotation, every class unknown", image.origin)
        return dataclasses.replace(image, labelled=False)
    votes: collections.Counter[str] = collections.Counter()
    for answer in answers:
        boxed = (box.label for box in answer.boxes)
        votes.update({*map(names.__getitem__, answer.choices), *answer.tags, *boxed})
    if not votes:
        findings.repair("image without tags, a negative for every class", image.source_id)
    elif min(votes.values()) < len(answers):
        findings.repair("annotators disagree, the majority taken and a tie unknown", image.origin)
    present = sorted(name for name, count in votes.items() if 2 * count > len(answers))
    unknown = sorted(name for name, count in votes.items() if 2 * count == len(answers))
    boxes = next((answer.boxes for answer in reversed(answers) if answer.boxes), [])
    boxes = [box for box in boxes if box.label in present]
    return dataclasses.replace(
        image, boxes=tuple(boxes), present=tuple(present), unknown=tuple(unknown)
    )
