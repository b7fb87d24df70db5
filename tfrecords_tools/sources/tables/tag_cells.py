"""Splitting the cells of a `labels` column into tags."""

import ast
import collections
import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.tables.table_files import text_of
from tfrecords_tools.sources.vocabulary import class_key

_SEPARATOR = re.compile(r"[;,|\n\uff1b\uff0c\uff5c\u3001]")  # With their East Asian forms.
_RARE_SEPARATORS = "#/+&"
_MOST_PARTS = 8  # A known name is recognised if it holds fewer separators than this.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})[\s,;]*)*[\])}}]")
_LIST_START = re.compile(r"""\[|[({]\s*["']""")


class TagCell(NamedTuple):
    """A cell's text, what it describes, and its place for messages."""

    text: str
    image: object
    where: str


def split_cells(
    cells: Sequence[TagCell], separator: str | None, findings: Findings, known: Iterable[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Maps each cell's text to its tags. Whether a space separates tags is judged from all cells.

    Args:
        separator: The user's choice, or None for the usual ones.
        known: Names that are sure to be classes. They stay whole, whatever they hold.
    """
    keys = set(map(class_key, known))
    tags: dict[str, tuple[str, ...]] = {}
    for text, _, where in cells:
        if text in tags:
            continue
        try:
            pieces = _split_known(text, keys) if keys and not separator else _split(text, separator)
        except (ValueError, SyntaxError):
            findings.problem(where, f"cannot read {text!r} as a list. Write it as ['a', 'b'].")
            pieces = []
        if len(pieces) > 2 and set(pieces) <= {"0", "1"}:
            findings.problem(where, f"{text!r} names no classes. Give each class its own column.")
        tags[text] = tuple(dict.fromkeys(filter(None, pieces)))
    if keys:  # Only a new tag that is made of known ones is in doubt.
        doubtful = {
            text
            for text, found in tags.items()
            for key in map(class_key, found)
            if key not in keys and keys.issuperset(key.split())
        }
        cells = [cell for cell in cells if cell.text in doubtful]
    if not separator:
        _check_separators(cells, tags, findings)
        _check_rare_separators(cells, tags, findings)
    return tags


def _split_known(text: str, keys: set[str]) -> list[str]:
    """Splits at the usual separators, except inside a name whose key is in `keys`."""
    ends = [*(found.start() for found in _SEPARATOR.finditer(text)), len(text)]
    pieces, start = [], 0
    while start <= len(text):
        ahead = [end for end in ends if end >= start][:_MOST_PARTS]
        whole = (end for end in ahead[::-1] if class_key(text_of(text[start:end])) in keys)
        end = next(whole, ahead[0])
        pieces.append(text_of(text[start:end]))
        start = end + 1
    is_list = _LIST_START.match(text) and class_key(pieces[0]) not in keys
    return _split(text, None) if is_list else pieces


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

    # Spaces belong to the names if the table lists several tags in another way. They are still in
    # doubt if more cells consist of known tags and spaces than use that other way.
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


def _check_rare_separators(
    cells: Sequence[TagCell], tags: dict[str, tuple[str, ...]], findings: Findings
) -> None:
    """Notes a cell such as `cat#dog`, where its parts are tags and nothing else separates any."""
    if any(len(found) > 1 for found in tags.values()):
        return
    known = {tag for found in tags.values() for tag in found}
    for mark in _RARE_SEPARATORS:
        for cell in cells:
            parts = [part.strip() for part in cell.text.split(mark)]
            if len(parts) > 1 and all(parts) and not known.isdisjoint(parts):
                findings.problem(
                    cell.where,
                    f"is {cell.text!r} one tag or several? Pass --tag_separator='{mark}' to split "
                    "it, or --tag_separator=';' to keep it whole.",
                )
                return
