"""Sorts photos into those whose rows a ledger holds and those that must be tagged."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mlcls_tf.serving.disk_index import temporary_database, to_bytes, to_text
from mlcls_tf.serving.heatmaps import Heatmaps
from mlcls_tf.serving.ledger import Ledger, file_facts, stamp
from mlcls_tf.serving.rows import DamagedImageError, Row
from tfrecords_tools.base.errors import UserError


class Backlog:
    """The photos of one run, kept on disk.

    Attributes:
        new: How many of them must be tagged.
    """

    def __init__(
        self,
        photos: Iterable[str],
        classes: Sequence[str],
        key: str,
        ledger: Ledger | None,
        heatmaps: Heatmaps | None,
    ) -> None:
        """`key` stands for all that a row depends on, apart from its photo."""
        self._classes, self._key, self._ledger, self._heatmaps = classes, key, ledger, heatmaps
        self._real_folder = functools.lru_cache(1024)(os.path.realpath)
        self._database = database = temporary_database(self)
        database.execute("CREATE TABLE photos (name, stamp, is_new)")
        database.executemany("INSERT INTO photos VALUES (?, ?, ?)", map(self._entry, photos))
        self.new: int = database.execute("SELECT count(*) FROM photos WHERE is_new").fetchone()[0]

    def new_photos(self) -> Iterator[str]:
        """Those that must be tagged, in order."""
        query = "SELECT name FROM photos WHERE is_new ORDER BY rowid"
        return (to_text(name) for (name,) in self._database.execute(query))

    def merged(
        self, fresh: Iterator[Row | UserError], advance: Callable[[], object]
    ) -> Iterator[tuple[str, Row | UserError]]:
        """Every photo with its row or its error, in order.

        Args:
            fresh: The results for `new_photos`. Each is put in the ledger as it comes.
            advance: Called after each of those.
        """
        for data, state, is_new in self._database.execute("SELECT * FROM photos ORDER BY rowid"):
            name = to_text(data)
            found: Row | UserError | None = None
            if self._ledger and not is_new:
                found, _ = self._ledger.get(name, state, self._classes)
            if found is None:
                found = next(fresh)
                self._record(name, state, found)
                advance()
            yield name, found

    def _entry(self, name: str) -> tuple[bytes, bytes, bool]:
        """The stamp is taken before the photo is read, so a later change is never missed."""
        if not self._ledger:
            return to_bytes(name), b"", True
        folder, base = os.path.split(name)
        is_link = os.path.islink(name)  # noqa: PTH114
        real = os.path.realpath(name) if is_link else (self._real_folder(folder), base)
        state = stamp(self._key, real, file_facts(name))
        found, overlays = self._ledger.get(name, state, self._classes)
        if self._heatmaps and isinstance(found, Row):
            return to_bytes(name), state, overlays != self._heatmaps.stamp(Path(name), found.labels)
        return to_bytes(name), state, found is None

    def _record(self, name: str, state: bytes, found: Row | UserError) -> None:
        overlays = b""
        if self._heatmaps and isinstance(found, Row):
            self._heatmaps.remove_others(Path(name), found.labels)
            overlays = self._heatmaps.stamp(Path(name), found.labels)
        # A file that could not be read is tried again, since the disk may be back by then.
        if self._ledger and isinstance(found, Row | DamagedImageError):
            self._ledger.put(name, state, found, overlays)
