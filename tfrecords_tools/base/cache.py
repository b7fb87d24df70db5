"""Claims on what the user's cache holds, so that `clean` leaves alone whatever a job is using.

A claim is a lock file that its process holds until it ends, so a killed job leaves no claim. Each
claimed path has a folder of such files. The folder stays, and shows that the path is ours.
"""

import atexit
import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import filelock

from tfrecords_tools.base import files

CLAIMS_NAME = ".claims"

_held: dict[Path, filelock.BaseFileLock] = {}


def claim(path: Path) -> Path:
    """Marks a file or folder as ours, and as in use until this process ends. Returns `path`.

    Call this before looking at what `path` holds. Outside the user's cache it does nothing.
    """
    if _is_cached(path) and (claims := _claims_of(path)) not in _held:
        # In a cache that cannot be written to, nothing can be freed either.
        with contextlib.suppress(OSError), no_new_claims():
            claims.mkdir(exist_ok=True)
            lock = filelock.FileLock(claims / f"{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
            _held[claims] = lock
            atexit.register(_release, lock)
    return path


def no_new_claims() -> filelock.BaseFileLock:
    """A context in which no other process can claim anything. Hold it only for a moment."""
    folder = files.user_cache() / CLAIMS_NAME
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / files.LOCK_NAME)


def was_claimed(path: Path) -> bool:
    """Whether any job has ever claimed exactly this path."""
    return _claims_of(path).is_dir()


def is_in_use(path: Path) -> bool:
    """Whether a running job has claimed `path` or a folder above it, or is writing in it."""
    places = filter(_is_cached, (path, *path.parents))
    locks = [lock for place in places for lock in _claims_of(place).glob("*.lock")]
    return any(map(_is_held, [*locks, path / files.LOCK_NAME]))


def forget(path: Path) -> None:
    """Drops the mark of a path that has been freed."""
    files.remove(_claims_of(path))


def _is_cached(path: Path) -> bool:
    return path.resolve().is_relative_to(files.user_cache().resolve())


def _claims_of(path: Path) -> Path:
    root = files.user_cache().resolve()
    name = os.fsencode(os.path.relpath(path.resolve(), root))
    return root / CLAIMS_NAME / hashlib.sha256(name).hexdigest()[:16]


def _is_held(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with filelock.FileLock(path, blocking=False):
            return False
    except filelock.Timeout:
        return True


def _release(lock: filelock.BaseFileLock) -> None:
    with contextlib.suppress(OSError):
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
