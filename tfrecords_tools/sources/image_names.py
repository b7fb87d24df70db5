"""The ways in which annotations spell an image's name."""

import re
import unicodedata
import urllib.parse
from pathlib import PurePosixPath

from tfrecords_tools.sources.listing import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)(?=[^/]+$)")  # Label Studio adds it.


def portable(name: str) -> str:
    """An image's name with forward slashes only, whichever system wrote it."""
    return str(PurePosixPath(name.strip().replace("\\", "/")))


def folded(text: str) -> str:
    """What the spellings of one name share, across case and the encodings of accents."""
    return unicodedata.normalize("NFC", text.strip()).casefold()


def names_an_image(text: str) -> bool:
    """Whether a cell holds the path or the address of an image file."""
    return any(
        "." + part.rpartition(".")[2].strip().lower() in IMAGE_SUFFIXES
        for part in text.split("?")
        if "." in part
    )


def without_server_parts(name: str) -> list[str]:
    """The file's name in an address: decoded, then also without the prefix of an upload."""
    path, _, query = name.partition("?")
    path = query.removeprefix("d=") if query.startswith("d=") else path  # Label Studio's files.
    path = portable(urllib.parse.unquote(path))
    return [path, _UPLOAD_PREFIX.sub("", path)]


def are_different_photos(first: str, second: str) -> bool:
    """Whether two names disagree in the folders that both give, or are two separate uploads."""
    if first == second:
        return False
    prefixes = {found[0] for name in (first, second) if (found := _UPLOAD_PREFIX.search(name))}
    folders = [reversed(folded(name).split("/")[:-1]) for name in (first, second)]
    return len(prefixes) > 1 or any(one != other for one, other in zip(*folders, strict=False))
