"""Finding a source's files, and naming its splits."""

import os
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


def walk(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files and what file managers leave.

    Links are followed, except into a folder that holds them. A broken link counts as a file, so
    that whoever reads it names it.
    """
    return _walk(folder, frozenset())


def _walk(folder: Path, ancestors: frozenset[Path]) -> list[Path]:
    real = folder.resolve()
    if real in ancestors:
        return []
    files = []
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():
            files += _walk(path, ancestors | {real})
        else:
            files.append(path)
    return files


def is_image(path: Path) -> bool:
    """Whether the name is an image's, in any case. The content is checked when it is read."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def canonical_split(name: str) -> str:
    """`train`, `val` or `test` for their usual spellings; any other name in lower case."""
    name = name.strip().lower()
    return _SPLIT_SPELLINGS.get(name, name)
