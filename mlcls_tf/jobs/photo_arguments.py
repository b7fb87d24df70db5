"""The images and folders that follow a command's flags, or that a file lists."""

import codecs
import contextlib
import errno
import hashlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mlcls_tf.serving.disk_index import path_keys, temporary_database, to_bytes, to_text
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import listing

_MAX_LINE = 1 << 16


class PhotoList:
    """The photos, each once: in the order given, and sorted within a folder. It is kept on disk.

    Attributes:
        closed_folders: The number of folders that could not be searched.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        files_from: str | None = None,
        shard: tuple[int, int] = (0, 1),
        heatmaps_dir: Path | None = None,
    ) -> None:
        """Raises `UserError` if there is no photo in any shard.

        Args:
            arguments: Images and folders.
            files_from: A file that lists more of them, or - for standard input.
            shard: The index of the part to keep, and the number of parts.
            heatmaps_dir: A folder whose pictures are not photos, unless it is given itself.
        """
        self.closed_folders, self._shard = 0, shard
        self._heatmaps_dir = heatmaps_dir.resolve() if heatmaps_dir else None
        self._database = database = temporary_database(self)
        given = itertools.chain(arguments, _lines(files_from) if files_from else ())
        database.execute("CREATE TABLE found (key, name, argument, place, is_ours)")
        if not database.executemany(
            "INSERT INTO found VALUES (?, ?, ?, ?, ?)", self._find(given)
        ).rowcount:
            if places := ", ".join(filter(None, [*arguments, files_from])):
                raise UserError(f"There are no images in {places}.")
            raise UserError("Name some images or folders after the flags.")
        # A photo that is named twice has the name, the place and the shard of its first mention.
        database.execute(
            "CREATE TABLE photos AS SELECT name FROM "
            "(SELECT name, min(argument) AS first, place, is_ours FROM found GROUP BY key) "
            "WHERE is_ours ORDER BY first, place"
        )

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM photos").fetchone()[0]

    def __iter__(self) -> Iterator[Path]:
        return map(Path, self.names())

    def names(self) -> Iterator[str]:
        """The paths as strings, which are several times quicker."""
        query = "SELECT name FROM photos ORDER BY rowid"
        return (to_text(name) for (name,) in self._database.execute(query))

    def _find(self, arguments: Iterable[str]) -> Iterator[tuple[bytes, bytes, int, bytes, bool]]:
        (index, count), key = self._shard, path_keys()
        for at, argument in enumerate(arguments):
            given = Path(os.path.expanduser(argument))  # noqa: PTH111
            is_folder = os.path.isdir(given)  # noqa: PTH112
            for path in self._images_in(given) if is_folder else [given]:
                # The shard depends on the path below the folder, wherever that is mounted.
                place = to_bytes("\0".join(path.parts[len(given.parts) * is_folder :]))
                number = int.from_bytes(hashlib.sha256(place).digest()[:8])
                yield key(name := str(path)), to_bytes(name), at, place, number % count == index

    def _images_in(self, folder: Path) -> Iterator[Path]:
        left_out = self._heatmaps_dir if self._heatmaps_dir != folder.resolve() else None
        parent, is_left_out = None, False
        for path in listing.scan(folder, self._not_searched):
            if left_out and path.parent != parent:
                parent, is_left_out = path.parent, path.parent.resolve() == left_out
            if is_left_out:
                continue
            if listing.is_image(path):
                yield path
            elif not os.path.exists(path):  # noqa: PTH110
                self._not_searched(OSError(errno.ENOENT, "this link leads nowhere", str(path)))
            elif path.suffix.lower() != ".xmp":
                print(f"Skipped {path}: not an image, by its name.", file=sys.stderr)

    def _not_searched(self, error: OSError) -> None:
        self.closed_folders += 1
        print(f"Not searched: {error.filename}: {error.strerror}.", file=sys.stderr)


def find_photos(arguments: list[str]) -> tuple[list[Path], int]:
    """The images, in memory, and the number of folders that could not be searched."""
    photos = PhotoList(arguments)
    return list(photos), photos.closed_folders


def _lines(files_from: str) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        try:
            is_piped = files_from == "-"
            file = (
                sys.stdin.buffer
                if is_piped
                else stack.enter_context(cli.path_of(files_from).open("rb"))
            )
        except OSError as error:
            raise UserError(f"--files_from={files_from}: {error.strerror}.") from error
        while line := file.readline(_MAX_LINE):
            if b"\0" in line or len(line) == _MAX_LINE:
                raise UserError(
                    f"--files_from={files_from} must be UTF-8 text, with one path on each line."
                )
            if (name := line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")).strip():
                yield os.fsdecode(name)
