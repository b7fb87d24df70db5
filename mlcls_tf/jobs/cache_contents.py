"""What the user's cache holds: each item's size, and whether it may be freed."""

import contextlib
import dataclasses
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base import cache, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import downloads, summary
from tfrecords_tools.records import manifest

LARGE_BYTES = 10_000_000_000

IN_USE = "a running job is using it"
NOT_OURS = "it holds files that this program did not write"
ONLY_COPY = "its source is gone, so it may be the only copy"

_KINDS = ("records", "features", "downloads")
_FEATURES_NAME = re.compile(r".+-[0-9a-f]{16}")
_RECORDS_FILES = (
    manifest.SHARD_PATTERN,
    manifest.METADATA_NAME,
    manifest.INFO_NAME,
    summary.SUMMARY_NAME,
    "features.json",
    "*.labels.txt",
)
_SCRATCH_FILES = (files.LOCK_NAME, f"{files.PARTIAL}*", ".staged", ".DS_Store")
_SAMPLED_FOLDERS = 4


@dataclasses.dataclass(frozen=True)
class Item:
    """One set of records, one trunk's features, one download, or anything else in the cache.

    Attributes:
        path: The file or folder.
        name: Its path inside the cache, such as `records/photos-1a2b3c4d`.
        size: In bytes.
        source: What records were converted from; empty for other items.
        obstacle: IN_USE, NOT_OURS or ONLY_COPY; empty if nothing speaks against freeing it.
    """

    path: Path
    name: str
    size: int
    source: str
    obstacle: str


def items() -> list[Item]:
    """Everything in the cache, largest first."""
    found = []
    for path in _paths():
        name = path.relative_to(files.user_cache()).as_posix()
        source = _source(path)
        found.append(Item(path, name, _size(path), source, _obstacle(path, source)))
    return sorted(found, key=lambda item: (-item.size, item.name))


def size_notice() -> str | None:
    """A sentence to print if the cache has grown large. It looks at only a sample of features."""
    size = sum(_size(path, sample=path.parent.name == "features") for path in _paths())
    if size < LARGE_BYTES:
        return None
    return (
        f"The cache in {files.user_cache()} has grown to about {in_units(size)}. "
        "Run `mlcls clean` to see what it holds and to free some."
    )


def in_units(size: int) -> str:
    """A number of bytes as people say it."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _paths() -> Iterator[Path]:
    for top in _entries(files.user_cache()):
        path = Path(top.path)
        has_items = top.is_dir(follow_symlinks=False) and (
            top.name in _KINDS or any(cache.was_claimed(Path(each)) for each in _entries(path))
        )
        for entry in _entries(path) if has_items else [top]:
            if entry.name not in (cache.CLAIMS_NAME, files.LOCK_NAME, ".DS_Store"):
                yield Path(entry)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:  # It does not exist yet, or another job has just removed it.
        return []


def _size(path: Path, *, sample: bool = False) -> int:
    """The bytes in a file or folder, without following links.

    Args:
        path: The file or folder.
        sample: Estimate from a few subfolders. Features are spread evenly over theirs.
    """
    if path.is_symlink() or not path.is_dir():
        with contextlib.suppress(OSError):
            return path.lstat().st_size
        return 0
    entries = _entries(path)
    folders = [each for each in entries if each.is_dir(follow_symlinks=False)]
    others = [each for each in entries if not each.is_dir(follow_symlinks=False)]
    seen = folders[:_SAMPLED_FOLDERS] if sample else folders
    below = sum(_size(Path(each)) for each in seen) * len(folders) // max(len(seen), 1)
    return below + sum(_size(Path(each)) for each in others)


def _source(path: Path) -> str:
    try:
        return manifest.load(path).source
    except (UserError, OSError):
        return ""


def _obstacle(path: Path, source: str) -> str:
    if not _is_ours(path):
        return NOT_OURS
    if cache.is_in_use(path):
        return IN_USE
    return ONLY_COPY if Path(source).is_absolute() and not os.path.lexists(source) else ""


def _is_ours(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.name.startswith(files.PARTIAL):
        return True
    kind, is_records = path.parent.name, manifest.is_ours(path)
    if kind == "records" or is_records:
        patterns = _SCRATCH_FILES + (_RECORDS_FILES if is_records else ())
        return path.is_dir() and all(
            any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in patterns)
            for entry in _entries(path)
        )
    if kind == "downloads":
        names = [each.name for known in downloads.BENCHMARKS.values() for each in known.downloads]
        return path.name.removesuffix(downloads.UNFINISHED) in names
    is_features = kind == "features" and _FEATURES_NAME.fullmatch(path.name)
    return bool(is_features) or cache.was_claimed(path)
