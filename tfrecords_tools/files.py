"""Writing files so that a kill, a full disk or a second process loses nothing."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

from tfrecords_tools.errors import UserError

LOCK_NAME = ".lock"


def user_cache() -> Path:
    """The default home of downloads, records and features."""
    return platformdirs.user_cache_path("mlcls_tf")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and keeps other processes out of it. The lock dies with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"{folder} is in use by another process. Wait for it to end.") from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder at, which then becomes `target` whole.

    Args:
        target: Replaced if it exists: the caller checks that it may be.
        durable: Flush to the disk first. Files that are checked and remade if damaged need not.
    """
    scratch = target.parent / f".partial-{os.getpid()}-{target.name}"
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        if durable:
            for path in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if scratch.is_dir() and target.is_dir():  # A rename cannot replace a folder with files.
            old = target.rename(scratch.with_name(scratch.name + "-old"))
            scratch.rename(target)
            remove(old)
        else:
            scratch.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"The disk is full: cannot write {target}. Free some space and run this again."
            ) from error
        raise
    finally:
        remove(scratch)


def write_text(target: Path, text: str) -> None:
    """Writes `text` whole or not at all."""
    with replacing(target) as scratch:
        scratch.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clears what killed writers left below `folder`. The caller holds the folder's lock."""
    for path in list(folder.rglob(".partial-*")):
        remove(path)
