"""TFRecord files, with the byte offsets that TensorFlow's own reader does not give."""

import struct
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from tfrecords_tools.base.errors import UserError

_HEADER = 12  # The length in 8 bytes, then its checksum.
_FOOTER = 4


def frame(record: bytes) -> bytes:
    """The bytes that hold one record in a TFRecord file."""
    length = struct.pack("<Q", len(record))
    return b"".join([length, _checksum(length), record, _checksum(record)])


def damaged(path: Path, cause: str) -> UserError:
    """The error for a file of the records that is not as it was written."""
    return UserError(
        f"{path} is damaged: {cause}. Copy the records again, or delete {path.parent} and convert "
        "the source again."
    )


class Shard:
    """One file that threads can share. It stays open, so it can be read even once replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size = path.stat().st_size
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yields each record with its offset."""
        offset = 0
        while offset < self._size:
            record = self.read(offset)
            yield offset, record
            offset += _HEADER + len(record) + _FOOTER

    def read(self, offset: int) -> bytes:
        """The record that starts at `offset`, with both of its checksums verified."""
        with self._lock:
            self._file.seek(offset)
            header = self._file.read(_HEADER)
            if header[8:] == _checksum(header[:8]):
                record = self._file.read(struct.unpack("<Q", header[:8])[0])
                if self._file.read(_FOOTER) == _checksum(record):
                    return record
        raise damaged(self.path, f"the record at byte {offset:,} fails its checksum")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
