"""Output files that replace an earlier output, but never one that somebody has edited.

The SHA-256 of what was written is kept in a hidden file beside the output. The output itself stays
plain, and the record goes wherever its folder goes: to another user, machine or container.
"""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError


def check(target: Path, way_out: str = "Give another --output, or pass --overwrite.") -> None:
    """Raises unless `target` is absent, empty, or still exactly what `replacing` wrote."""
    if not _is_replaceable(target):
        if _record(target).exists():
            raise UserError(f"{target} has changed since it was written, so it is kept. {way_out}")
        raise UserError(f"{target} exists, and is not known as an earlier output. {way_out}")


@contextlib.contextmanager
def replacing(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Like `files.replacing`, for a file that its user may go on to edit.

    If `target` is edited while the block runs, both are kept: the new file gets another name.

    Args:
        target: The file to write.
        overwrite: Replace whatever it holds when the block starts.
    """
    if not overwrite:
        check(target)
    before = _digest(target)
    with files.replacing(target) as scratch:
        yield scratch
        if _digest(target) != before and not _is_replaceable(target):
            spare = scratch.rename(_free_name(target))
            raise UserError(
                f"{target} was changed while this ran, so it is left as it is. The new output is "
                f"in {spare}."
            )
        # A kill between this and the rename leaves the old file, so its digest is recorded too.
        kept = [before] if before in _recorded(target) else []
        files.write_text(_record(target), "\n".join([_digest(scratch), *kept, ""]))


def _is_replaceable(target: Path) -> bool:
    if not target.exists():
        return True
    return target.is_file() and (not target.stat().st_size or _digest(target) in _recorded(target))


def _record(target: Path) -> Path:
    return target.with_name(f".{target.name}.sha256")


def _recorded(target: Path) -> list[str]:
    record = _record(target)
    return record.read_text(encoding="ascii", errors="replace").split() if record.exists() else []


def _digest(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _free_name(target: Path) -> Path:
    names = (target.with_stem(f"{target.stem}-{number}") for number in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))
