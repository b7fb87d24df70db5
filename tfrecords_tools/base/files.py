"""Writing files so that a kill, a full disk or a second process loses nothing."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs
import psutil

from tfrecords_tools.base.errors import UserError

LOCK_NAME = ".lock"
PARTIAL = ".partial-"


def user_cache() -> Path:
    """The default home of downloads, records and features."""
    return platformdirs.user_cache_path("mlcls_tf")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and keeps other processes out of it. The lock dies with its process.

    Folders that were made only to hold the lock are removed again.
    """
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"{folder} is in use by another process. Wait for it to end.") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Another process may have put files in a parent.
            if made and all(each.name == LOCK_NAME for each in folder.iterdir()):
                (folder / LOCK_NAME).unlink(missing_ok=True)
                for each in made:
                    each.rmdir()
        lock.release()


def check_unlocked(folder: Path) -> None:
    """Raises if another process holds the lock on `folder`. Creates nothing."""
    if (folder / LOCK_NAME).exists():
        with locked(folder):
            pass


@contextlib.contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder at, which then becomes `target` whole.

    Args:
        target: Replaced if it exists: the caller checks that it may be.
        durable: Flush to the disk, and clear what killed writers of `target` left. Turn it off
            for many small files that are checked, and made again if they are damaged.
    """
    scratch = _scratch(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if durable:
            _remove_abandoned(target)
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
    except Exception as error:
        if is_disk_full(error):
            raise disk_full(target) from error
        raise
    finally:
        if os.path.lexists(scratch):
            remove(scratch)


def is_disk_full(error: BaseException | None) -> bool:
    """Whether a write failed for lack of space, judged by the message: TensorFlow has no errno."""
    if isinstance(error, UserError):  # From a nested `replacing`, of a file in a scratch folder.
        return is_disk_full(error.__cause__)
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return any(os.strerror(code) in str(error) for code in codes)


def disk_full(target: Path) -> UserError:
    """The error for a write that found no room."""
    return UserError(
        f"The disk is full: cannot write {target}. Free some space and run this again."
    )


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


def discard(path: Path) -> None:
    """Like `remove`, but a kill leaves a folder either whole or under a scratch name."""
    if os.path.lexists(path):
        remove(set_aside(path))


def set_aside(path: Path) -> Path:
    """Gives a file or folder a scratch name, and returns its new path."""
    remove(_scratch(path))
    return path.rename(_scratch(path))


def remove_partials(folder: Path) -> None:
    """Clears what killed writers left below `folder`. The caller holds the folder's lock."""
    for path in list(folder.rglob(f"{PARTIAL}*")):
        remove(path)


def target_of(scratch: Path) -> Path:
    """The path that a scratch path is renamed to once it is complete."""
    return scratch.with_name(scratch.name.removeprefix(PARTIAL).partition("-")[2] or scratch.name)


def _remove_abandoned(target: Path) -> None:
    """Removes the scratch files of `target` whose processes have ended."""
    remove(_scratch(target))  # In a container, every run may have the same process id.
    pattern = re.compile(rf"{re.escape(PARTIAL)}(\d{{1,9}})-{re.escape(target.name)}")
    # Path.glob would hold every name of the folder in memory.
    with contextlib.suppress(PermissionError), os.scandir(target.parent) as entries:
        for entry in entries:
            if (match := pattern.fullmatch(entry.name)) and not psutil.pid_exists(int(match[1])):
                with contextlib.suppress(OSError):  # It may be another user's.
                    remove(Path(entry))


def _scratch(target: Path) -> Path:
    return target.parent / f"{PARTIAL}{os.getpid()}-{target.name}"
