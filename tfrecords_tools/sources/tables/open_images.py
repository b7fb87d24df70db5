"""Open Images, whose tables give each class as a code such as `/m/01yrx`."""

import collections
import csv
from pathlib import Path

from tfrecords_tools.sources.text_files import read_lines


def is_class_descriptions(path: Path) -> bool:
    """Whether the file is the table that gives each code's name."""
    return "class-descriptions" in path.name.lower() and path.suffix.lower() == ".csv"


def label_tables(paths: list[Path]) -> list[Path]:
    """The tables of verified labels, beside which lie others of boxes, addresses and guesses."""
    return [path for path in paths if "human-imagelabels" in path.name.lower()]


def names_of_codes(paths: list[Path]) -> dict[str, str]:
    """Each code's name. Classes that share a name, such as the two bats, keep their codes too."""
    rows = csv.reader(line for path in paths for _, line in read_lines(path))
    names = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    counts = collections.Counter(name.casefold() for name in names.values())
    return {
        code: name if counts[name.casefold()] == 1 else f"{name} ({code})"
        for code, name in names.items()
    }
