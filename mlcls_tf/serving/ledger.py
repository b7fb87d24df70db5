"""The rows that `predict` has computed, in a SQLite file from which a later run takes them."""

import contextlib
import hashlib
import json
import os
import sqlite3
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.serving.disk_index import path_keys, to_text
from mlcls_tf.serving.rows import DamagedImageError, Row
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

# Raise this when the tables change, or when a model would give a photo another row.
VERSION = 2
COMMIT_SECONDS = 1.0

_TABLES = f"""
CREATE TABLE rows (name PRIMARY KEY, stamp, overlays, content, units);
CREATE TABLE facts (name PRIMARY KEY, value);
PRAGMA user_version = {VERSION};
"""


class Ledger:
    """Each photo's row, or why it cannot be decoded, with a stamp of all that this depends on.

    A photo is kept under its absolute path, however it is named.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._committed = database, time.monotonic()
        self._key = path_keys()

    def fact(self, name: str) -> Any:
        """What `note` stored under this name, or None."""
        found = self._database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return json.loads(found[0]) if found else None

    def note(self, name: str, value: object) -> None:
        """Stores anything that JSON can hold."""
        self._database.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def get(
        self, name: str, stamp: bytes, classes: Sequence[str]
    ) -> tuple[Row | DamagedImageError | None, bytes]:
        """What was put with this very stamp, or None; and the stamp of its overlays."""
        query = "SELECT content, units, overlays FROM rows WHERE name = ? AND stamp = ?"
        if not (found := self._database.execute(query, [self._key(name), stamp]).fetchone()):
            return None, b""
        content, units, overlays = found
        if units is None:
            return DamagedImageError(json.loads(content)), overlays
        return Row(classes, json.loads(content), np.frombuffer(units, "<u4")), overlays

    def put(self, name: str, stamp: bytes, found: Row | DamagedImageError, overlays: bytes) -> None:
        """Replaces the photo's entry. A kill loses at most about `COMMIT_SECONDS` of entries."""
        content, units = (
            (found.labels, found.units.tobytes()) if isinstance(found, Row) else (str(found), None)
        )
        values = [self._key(name), stamp, overlays, json.dumps(content), units]
        self._database.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", values)
        if time.monotonic() - self._committed >= COMMIT_SECONDS:
            self._database.commit()
            self._committed = time.monotonic()

    def forget_gone(self, names: Iterable[str]) -> int:
        """Forgets the photos that are neither named nor on disk. Counts those only on disk."""
        database = self._database
        database.execute("CREATE TEMP TABLE named (name)")
        database.executemany("INSERT INTO named VALUES (?)", ([self._key(name)] for name in names))
        database.create_function("is_gone", 1, lambda name: not file_facts(to_text(name)))
        others = "(SELECT name FROM rows EXCEPT SELECT name FROM named)"
        database.execute(
            f"DELETE FROM rows WHERE name IN (SELECT name FROM {others} WHERE is_gone(name))"
        )
        (count,) = database.execute(f"SELECT count(*) FROM {others}").fetchone()
        database.execute("DROP TABLE named")
        return count


@contextlib.contextmanager
def opened(path: Path, title: str) -> Iterator[Ledger]:
    """Opens or makes a ledger, and keeps other processes out of it. An empty one is removed.

    Args:
        path: The file. One that is damaged or of another version is started again.
        title: What the user would call the job, for the error if it is running already.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        database = _connect(path)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise UserError(
                f"Another process is writing {title}. Wait for it to end, or give each process "
                "an --output of its own."
            ) from error
        raise UserError(f"Cannot write {path}: {error}.") from error
    with contextlib.closing(database):
        try:
            yield Ledger(database)
        finally:
            database.commit()
            if not database.execute("SELECT 1 FROM rows").fetchone():
                database.close()
                path.unlink(missing_ok=True)


def stamp(*facts: object) -> bytes:
    """A short digest of plain values."""
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).digest()


def file_facts(path: str | Path) -> tuple[int, ...]:
    """Changes when the file does, even if a program restores its date. Empty if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _connect(path: Path) -> sqlite3.Connection:
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=0)))
        try:
            # The lock lasts until the connection or its process ends.
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = FILE; BEGIN EXCLUSIVE; COMMIT"
            )
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(f"BEGIN; {_TABLES} COMMIT")
            checks = ("PRAGMA user_version", "PRAGMA quick_check(1)")
            if [database.execute(each).fetchone()[0] for each in checks] == [VERSION, "ok"]:
                stack.pop_all()
                return database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise
    print(f"{path} is damaged or from another release. All is tagged again.", file=sys.stderr)
    files.remove(path)
    return _connect(path)
