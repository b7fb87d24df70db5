"""The tasks in Label Studio's full JSON, and in its flat exports: JSON-MIN, CSV and TSV."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import names_an_image
from tfrecords_tools.sources.label_studio.results import Answer, answer_of, has_labels
from tfrecords_tools.sources.tables.header import LABEL_HEADERS, column_key, label_key
from tfrecords_tools.sources.text_files import parse_json

Entry = tuple[str, dict[str, Any]]  # The place in the file, and a task or a row.

_BOOKKEEPING = frozenset(
    {
        "id",
        "annotator",
        "annotationid",
        "createdat",
        "updatedat",
        "leadtime",
        "agreement",
        "history",
    }
)
_LABELS_KEY = re.compile(r'"(choices|taxonomy|\w*labels)"\s*:')
# What a value of an unexpected type or shape raises.
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, ZeroDivisionError)


class Task(NamedTuple):
    """An image's address, its place in the export, and its annotations, the newest last."""

    image: str
    where: str
    answers: list[Answer]


def is_flat_export(entries: list[Entry]) -> bool:
    """Whether a table's first rows are Label Studio's, and not a user's with an `annotator`."""
    columns = set(map(column_key, entries[0][1])) if entries else set()
    if "annotator" not in columns:
        return False
    cells = (cell for _, row in entries for cell in row.values())
    return "annotationid" in columns or any(map(_LABELS_KEY.search, cells))


def read_tasks(entries: list[Entry], file: str, findings: Findings) -> Iterator[Task]:
    """The tasks of one file, in either form."""
    is_full = any(isinstance(entry.get("data"), dict) for _, entry in entries)
    if not is_full:  # A spreadsheet's user may have retyped the headers.
        names = {name: column_key(name) for name in {name for _, row in entries for name in row}}
        names = {name: key for name, key in names.items() if key in (*_BOOKKEEPING, "image")}
        entries = [(where, {names.get(k, k): v for k, v in row.items()}) for where, row in entries]
    columns = [] if is_full else _label_columns(entries, file, findings)
    for where, entry in entries:
        try:
            image = _image_of(entry["data"] if is_full else entry)
            answers = _full_answers(entry) if is_full else _flat_answers(entry, columns, where)
        except _MALFORMED as error:
            findings.problem(where, f"cannot read this task ({error}). Export it again.")
        else:
            yield Task(image, where, answers)


def _image_of(data: dict[str, Any]) -> str:
    if isinstance(data.get("image"), str) and data["image"].strip():
        return data["image"]
    keys = [key for key, value in data.items() if isinstance(value, str) and names_an_image(value)]
    if len(keys) != 1:
        raise ValueError(f"it should name one image, and names {len(keys)}")
    return data[keys[0]]


def _full_answers(task: dict[str, Any]) -> list[Answer]:
    annotations = task.get("annotations") or task.get("completions") or []
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    done = [each for each in done if each.get("ground_truth")] or done
    done.sort(key=lambda each: str(each.get("created_at") or ""))
    return [
        # The image's size stands beside the value here, and inside it in the flat exports.
        answer_of(
            (str(result.get("from_name")), result | result["value"])
            for result in annotation.get("result") or ()
            if has_labels(result.get("value"))
        )
        for annotation in done
    ]


def _flat_answers(row: dict[str, Any], columns: Collection[str], where: str) -> list[Answer]:
    if row.get("annotationid", "annotated") in (None, ""):
        return []
    values = ((column, value) for column in columns for value in _values(row.get(column), where))
    return [
        answer_of(
            (column, value if isinstance(value, dict) else {"choices": [value]})
            for column, value in values
        )
    ]


def _values(cell: Any, where: str) -> list[Any]:
    """The results in a cell. A single choice is plain text, and anything else is JSON."""
    if isinstance(cell, str) and cell.strip().startswith(('{"', "[{", '["', "[]")):
        cell = parse_json(cell, where)
    return (
        cell if isinstance(cell, list) else [] if cell is None or not str(cell).strip() else [cell]
    )


def _label_columns(entries: list[Entry], file: str, findings: Findings) -> list[str]:
    """The columns that hold labels. The task's own data stands among them, unmarked."""
    others, columns = [], []
    for name in dict.fromkeys(name for _, row in entries for name in row):
        if name in _BOOKKEEPING:
            continue
        values = [value for where, row in entries for value in _values(row.get(name), where)]
        key = label_key(column_key(name))
        if any(map(has_labels, values)) or key in (*LABEL_HEADERS, "choice", "choices"):
            columns.append(name)
        elif name != "image" and values and not names_an_image(str(values[0])):
            others.append(name)
    if not columns and len(others) == 1:
        return others
    if not columns and others:
        cause = f"are the labels under {' or '.join(map(repr, others))}?"
        findings.problem(file, f"{cause} Export the project as JSON, which tells them apart.")
    for name in others:
        findings.repair("column left out", f"{file}, {name!r}")
    return columns
