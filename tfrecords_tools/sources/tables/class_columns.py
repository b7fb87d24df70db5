"""The meaning of cells in a table with a column for each class."""

import functools
from collections.abc import Iterable

from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.tables.table_files import text_of

# Marks whose state depends on the rest of the table.
BLANK, MINUS_ONE = 3, 4
# Absent, but only because nobody gave the tag, so that it may prove to be missing.
NOT_GIVEN = 5

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "present", "✓", "✔"), PRESENT),
    **dict.fromkeys(("false", "f", "no", "n", "absent"), ABSENT),
    **dict.fromkeys(("?", "unknown"), UNKNOWN),
    "untagged": NOT_GIVEN,
    **dict.fromkeys(("", "-", "na", "n/a", "#n/a", "nan", "none", "null"), BLANK),
}
_NUMBERS: dict[float, int] = {1: PRESENT, 0: ABSENT, -1: MINUS_ONE}


@functools.lru_cache(maxsize=1024)
def mark_of(cell: str) -> int | None:
    """A state, BLANK, MINUS_ONE or NOT_GIVEN; None for a cell that is no mark at all."""
    text = text_of(cell).lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return _NUMBERS.get(float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        return None


def states_of(used: Iterable[int | None], blank_labels: str | None) -> dict[int | None, int]:
    """The state of each mark, given the marks in use. One that is ambiguous is left out."""
    used = set(used)
    states: dict[int | None, int] = {state: state for state in (ABSENT, PRESENT, UNKNOWN)}
    states[NOT_GIVEN] = ABSENT
    # Beside 0, -1 is a third answer, as CheXpert's "uncertain" is.
    states[MINUS_ONE] = UNKNOWN if ABSENT in used else ABSENT
    if blank_labels:
        states[BLANK] = {"absent": ABSENT, "unknown": UNKNOWN}[blank_labels]
    elif not used & {ABSENT, MINUS_ONE}:
        states[BLANK] = ABSENT
    return states
