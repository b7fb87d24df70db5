"""Image files as examples, read one by one when they are needed and without converting them first.

A photo has the digest that it would have in records, so both share one feature cache. Finding the
digest means decoding the photo, so digests and signatures are kept on disk under each file's path,
size and time of change.
"""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.data import signature
from mlcls_tf.runtime import arrays
from tfrecords_tools.base import cache
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.origin import READERS_REVISION
from tfrecords_tools.images import decoding
from tfrecords_tools.reading import Examples

_MAX_THREADS = 8  # Each holds a whole decoded photo.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Files(Examples):
    """Examples whose ids are paths. `held` has the images of some rows in memory."""

    held: dict[int, bytes] = dataclasses.field(default_factory=dict)

    def image(self, index: int) -> bytes:
        held = self.held.get(index)
        return held or decoding.normalise(decoding.read_image(Path(self.ids[index]))).data


class PhotoFiles:
    """A list of photos, and what is known of those that have been opened.

    Attributes:
        examples: For `Features`. They have no classes, and a digest is "" until its row is opened.
        signatures: uint8 [N, K], for `near_copies`, in the rows that have been opened.
        problems: For each row that could not be read, the cause.
    """

    def __init__(self, photos: Sequence[Path], cache_dir: Path) -> None:
        count, ids = len(photos), [str(photo) for photo in photos]
        states, sizes = np.zeros((count, 0), np.int8), np.zeros((count, 2), np.int64)
        self.examples = _Files(ids, [""] * count, [""] * count, states, sizes, [], [])
        self.signatures = np.zeros((count, signature.LAYOUT.itemsize), np.uint8)
        self.problems: dict[int, str] = {}
        self._folder = cache_dir / f"photos-{READERS_REVISION}-{signature.VERSION}"
        self._stamps: list[bytes] = []

    @contextlib.contextmanager
    def opened(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yields those of a few `rows` that can be read, and holds their images meanwhile."""
        if not self._stamps:
            self._recall()
        examples = self.examples
        new = [row for row in rows.tolist() if not examples.digests[row]]
        try:
            with concurrent.futures.ThreadPoolExecutor(
                min(os.cpu_count() or 1, _MAX_THREADS)
            ) as pool:
                results = dict(zip(new, pool.map(self._read, new), strict=True))
            # Other threads may be going through the old dictionary.
            self.problems = self.problems | {row: why for row, why in results.items() if why}
            if new := [row for row in new if not results[row]]:
                self.signatures[new] = signature.compute(examples.image, new)
                self._remember(new)
            yield np.array([row for row in rows.tolist() if row not in self.problems], int)
        finally:
            examples.held.clear()

    def check_any_readable(self) -> None:
        """Raises `UserError` if every photo has proved unreadable."""
        if len(self.problems) == len(self.examples):
            first = f" {self.examples.ids[0]}: {self.problems[0]}" if self.problems else ""
            raise UserError(f"No image could be read.{first}")

    def _read(self, row: int) -> str:
        """Holds the row's image and sets its digest, or returns why it cannot be read."""
        try:
            image = self.examples.held[row] = self.examples.image(row)
        except UserError as error:
            return str(error)
        self.examples.digests[row] = hashlib.sha256(image).hexdigest()
        return ""

    def _remember(self, rows: list[int]) -> None:
        stamps = np.array([self._stamps[row] for row in rows])
        digests = np.array([self.examples.digests[row] for row in rows], "S")
        arrays.save(
            self._folder / f"{hashlib.sha256(stamps.tobytes()).hexdigest()[:32]}.npz",
            {"stamps": stamps, "digests": digests, "signatures": self.signatures[rows]},
        )

    def _recall(self) -> None:
        """Fills in the rows whose files have not changed since some job opened them."""
        self._stamps = [_stamp(Path(name)) for name in self.examples.ids]
        rows = {stamp: row for row, stamp in enumerate(self._stamps) if stamp}
        for path in cache.claim(self._folder).glob("[0-9a-f]*.npz"):
            with contextlib.suppress(arrays.DamagedFileError):  # Its photos are opened again.
                stored = arrays.load(path)
                for at, stamp in enumerate(stored["stamps"].tolist()):
                    if (row := rows.get(stamp)) is not None:
                        self.examples.digests[row] = stored["digests"][at].decode()
                        self.signatures[row] = stored["signatures"][at]


def _stamp(path: Path) -> bytes:
    """Changes when the file does. It is empty if there is no such file."""
    try:
        facts = path.stat()
    except (OSError, ValueError):
        return b""
    text = ascii((str(path.absolute()), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return hashlib.sha256(text.encode()).hexdigest()[:32].encode()
