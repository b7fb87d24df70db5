"""Lists that are kept on disk, so that memory does not grow with the number of photos."""

import os
import sqlite3
import weakref
from collections.abc import Callable, Iterable


def temporary_database(owner: object) -> sqlite3.Connection:
    """A database that lasts as long as `owner`. Even a killed process leaves no file behind."""
    database = sqlite3.connect("", check_same_thread=False)  # Any thread may collect the owner.
    database.execute("PRAGMA temp_store = FILE")
    weakref.finalize(owner, database.close)
    return database


def to_bytes(text: str) -> bytes:
    """SQLite's text cannot hold every file name. These bytes can, and they sort as text does."""
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    """The inverse of `to_bytes`."""
    return data.decode(errors="surrogatepass")


def path_keys() -> Callable[[str], bytes]:
    """A function that gives a path the same bytes, whether it is relative or absolute."""
    here = os.getcwd()  # noqa: PTH109
    return lambda name: to_bytes(os.path.join(here, name))  # noqa: PTH118


class DiskIndex:
    """Any number of strings under each key."""

    def __init__(self) -> None:
        self._database = temporary_database(self)
        self._database.execute(
            "CREATE TABLE pairs (key, value, PRIMARY KEY (key, value)) WITHOUT ROWID"
        )

    def add(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Adds pairs of a key and a value."""
        encoded = ((to_bytes(key), to_bytes(value)) for key, value in pairs)
        self._database.executemany("INSERT OR IGNORE INTO pairs VALUES (?, ?)", encoded)

    def __getitem__(self, key: str) -> list[str]:
        """The key's values, sorted. An unknown key has none."""
        query = "SELECT value FROM pairs WHERE key = ? ORDER BY value"
        return [to_text(value) for (value,) in self._database.execute(query, [to_bytes(key)])]
