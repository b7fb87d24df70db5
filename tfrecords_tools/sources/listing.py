"""Finding a source's files, and naming its splits."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm"}
    | {".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
_SPLIT_SPELLINGS = {
    "training": "train",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "testing": "test",
}


def walk(folder: Path, on_error: Callable[[OSError], object] | None = None) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files and what file managers leave.

    Links are followed, unless they lead back to a folder above them. A broken link counts as a
    file, so that the error from reading it names it.

    Args:
        folder: Where to start.
        on_error: Told of each folder that cannot be listed, which is then skipped. Without it,
            the error is raised.
    """
    return sorted(scan(folder, on_error), key=lambda path: path.parts)


def scan(folder: Path, on_error: Callable[[OSError], object] | None = None) -> Iterator[Path]:
    """The files of `walk` in any order, without holding them in memory."""
    return _scan(folder, frozenset(), on_error)


def _scan(
    folder: Path, ancestors: frozenset[Path], on_error: Callable[[OSError], object] | None
) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                    continue
                path = folder / entry.name
                # Unlike Path.is_dir, os.path.isdir does not raise for a link that is forbidden.
                if os.path.isdir(path) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                    yield from _scan(path, ancestors | {real}, on_error)
                else:
                    yield path
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)


def is_image(path: Path) -> bool:
    """Whether the name is an image's, in any case. The content is checked when it is read."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def canonical_split(name: str) -> str:
    """`train`, `val` or `test` for their usual spellings; any other name in lower case."""
    name = name.strip().lower()
    return _SPLIT_SPELLINGS.get(name, name)
