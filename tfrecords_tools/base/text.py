"""Keeps a user's class names and image ids as text in spreadsheets and file names."""

import hashlib
import os
import re
from collections.abc import Sequence

_PLAIN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


def csv_cell(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def printable_path(path: str | os.PathLike[str]) -> str:
    r"""`path` as valid UTF-8 text. A byte of its name that is not UTF-8 is spelt like `\xe9`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def csv_header(fixed: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The columns `fixed`, then one per class. A name that is taken gains " (class)"."""
    header = dict.fromkeys(fixed)
    for name in map(csv_cell, classes):
        while name in header:
            name += " (class)"
        header[name] = None
    return list(header)


def file_name(text: str) -> str:
    """A readable part of a file name, different for different texts even where case is ignored.

    Plain lower-case names stay as they are. Others keep their first letters and gain a digest.
    """
    if _PLAIN.fullmatch(text) and not _WINDOWS_DEVICE.fullmatch(text):
        return text
    words = re.sub(r"\W+", "_", text).strip("_").encode()[:48].decode(errors="ignore")
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{words or '_'}~{digest}"
