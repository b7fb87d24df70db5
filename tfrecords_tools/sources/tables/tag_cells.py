"""Splitting the cells of a `labels` column into tags."""

import ast
import collections
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.tables.table_files import text_of

_SEPARATOR = re.compile(r"[;,|\n\uff1b\uff0c\uff5c\u3001]")  # With their East Asian forms.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})[\s,;]*)*[\])}}]")
_LIST_START = re.compile(r"""\[|[({]\s*["']""")


class TagCell(NamedTuple):
    """A cell's text, what it describes, and its place for messages."""

    text: str
    image: object
    where: str


def split_cells(
    cells: Sequence[TagCell], separator: str | None, findings: Findings
) -> dict[str, tuple[str, ...]]:
    """Maps each cell's text to its tags. One cell cannot tell how it is split; all of them can."""
    tags: dict[str, tuple[str, ...]] = {}
    for text, _, where in cells:
        if text in tags:
            continue
        try:
            pieces = _split(text, separator)
        except (ValueError, SyntaxError):
            findings.problem(where, f"cannot read {text!r} as a list. Write it as ['a', 'b'].")
            pieces = []
        if len(pieces) > 2 and set(pieces) <= {"0", "1"}:
            findings.problem(where, f"{text!r} names no classes. Give each class its own column.")
        tags[text] = tuple(dict.fromkeys(filter(None, pieces)))
    if not separator:
        _check_separators(cells, tags, findings)
    return tags


def _split(text: str, separator: str | None) -> list[str]:
    if _QUOTED_LIST.fullmatch(text):  # Item by item: Python would join NumPy's ['a' 'b'].
        items = re.findall(_QUOTED, text)
        return [(json.loads if i[0] == '"' else ast.literal_eval)(i).strip() for i in items]
    if re.fullmatch(r"""\[[^\[\]"']*\]""", text):
        text = text[1:-1]
    elif _LIST_START.match(text):
        raise ValueError(text)
    if not separator:
        pieces = _SEPARATOR.split(text)
    else:
        pieces = text.split({"space": None, " ": None, "tab": "\t"}.get(separator, separator))
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", text_of(piece)).strip() for piece in pieces]


def _check_separators(
    cells: Sequence[TagCell], tags: dict[str, tuple[str, ...]], findings: Findings
) -> None:
    """Notes where a space or a comma might be either a separator or part of a name."""
    texts_of = collections.defaultdict(set)
    for cell in cells:
        if cell.text:
            texts_of[cell.image].add(cell.text)
    in_several_rows = {image for image, texts in texts_of.items() if len(texts) > 1}
    plain = [cell for cell in cells if not _QUOTED_LIST.fullmatch(cell.text)]

    # A table that lists an image's tags some other way has no need of spaces for it, unless
    # more of its cells read as several known tags than are listed that other way.
    listed = sum(len(tags[cell.text]) > 1 or cell.image in in_several_rows for cell in cells)
    spaced = [c for c in plain if len(tags[c.text]) == 1 and len(tags[c.text][0].split()) > 1]
    known = {tag for found in tags.values() for tag in found}
    compounds = [cell for cell in spaced if known.issuperset(tags[cell.text][0].split())]
    if spaced and (not listed or len(compounds) > listed):
        cell = (compounds or spaced)[0]
        findings.problem(
            cell.where,
            f"is {cell.text!r} one tag or several? Pass --tag_separator=space to split at "
            "spaces, or --tag_separator=';' to keep them in the names.",
        )

    # Likewise for commas, as in `Paris, France;city`, unless each part is a tag elsewhere.
    sure = {tag for text, found in tags.items() if "," not in text for tag in found}
    for cell in plain:
        other_way = re.search("[;|]", cell.text) or cell.image in in_several_rows
        if "," in cell.text and other_way and not sure.issuperset(tags[cell.text]):
            findings.problem(
                cell.where,
                f"does the comma in {cell.text!r} separate tags? Name the separator: "
                "--tag_separator=',' splits there, and --tag_separator=';' does not.",
            )
            break
