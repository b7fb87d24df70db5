"""Which source the flags name, how to read it, and how to tell that it has changed."""

import dataclasses
import hashlib
import importlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import archives, downloads
from tfrecords_tools.sources import listing
from tfrecords_tools.sources.annotated import Dataset
from tfrecords_tools.sources.options import FORMATS, SourceOptions

# Modules of `sources`, imported on use: some are slow to load.
_READERS = {
    "voc": "voc.reader",
    "iaprtc12": "iaprtc12",
    "coco": "coco",
    "yolo": "yolo.reader",
    "csv": "tables.reader",
    "folders": "folders",
    "tfds": "tfds",
    "demo": "demo",
}


@dataclasses.dataclass(frozen=True)
class Origin:
    """A source's identity.

    Attributes:
        format: One of FORMATS.
        source: An absolute path, or the name of a benchmark, a tfds dataset or the demo.
    """

    format: str
    source: str

    @classmethod
    def of(cls, options: SourceOptions) -> "Origin":
        """The source that `options` name. It need not exist."""
        if options.source:
            if options.format is None:
                raise UserError(f"--source needs --format, one of: {', '.join(FORMATS)}.")
            if options.format == "demo":
                raise UserError("--format=demo makes its own pictures. Give --source's --format.")
            path = cli.path_of(options.source)
            is_name = options.format == "tfds" and not path.exists()
            return cls(options.format, options.source if is_name else str(path.resolve()))
        if options.format == "demo":
            return cls("demo", "demo")
        if options.download:
            needed = downloads.BENCHMARKS[options.download].format
            if options.format not in (None, needed):
                raise UserError(
                    f"--download={options.download} has --format={needed}, not {options.format}. "
                    "To convert your own data, pass --source."
                )
            return cls(needed, options.download)
        where = f"{options.records_dir} holds no records" if options.records_dir else "No data"
        raise UserError(f"{where}: pass --format and --source, or a --records_dir with records.")

    def default_records_dir(self) -> Path:
        """A folder in the user's cache, named after the source and shared with no other."""
        name = re.sub(r"[^\w.-]+", "_", Path(self.source).name)[:60].lstrip(".")
        digest = hashlib.sha256(os.fsencode(f"{self.format} {self.source}")).hexdigest()
        return files.user_cache() / "records" / f"{name}-{digest[:8]}"

    def packed_files(self, options: SourceOptions) -> list[Path]:
        """The files to unpack into one folder, or none where the source is read in place."""
        if self.format == "demo":
            return []
        if not options.source:
            wanted = downloads.BENCHMARKS[self.source].downloads
            return downloads.fetch(wanted, files.user_cache() / "downloads")
        path = Path(self.source)
        if not path.exists():
            if self.format == "tfds":
                return []
            raise UserError(f"--source={options.source}: there is no such file or folder.")
        if not path.is_dir():
            return [path] if archives.is_archive(path) else []
        if not any(map(archives.is_archive, path.iterdir())):
            return []
        found = listing.walk(path)
        if any(map(listing.is_image, found)):  # Unpacked already, beside its archives.
            return []
        return [file for file in found if file.parent == path]

    def read(self, path: Path, options: SourceOptions) -> Dataset:
        """Runs the format's reader on `path`."""
        reader = importlib.import_module(f"tfrecords_tools.sources.{_READERS[self.format]}")
        return reader.read(path, options)


def unpack_all(packed: list[Path], folder: Path) -> Path:
    """Unpacks the archives and copies the other files, and returns the folder to read."""
    folder.mkdir()
    for path in packed:
        if archives.is_archive(path):
            print(f"Unpacking {path}", flush=True)
            archives.unpack(path, folder)
        else:
            shutil.copyfile(path, folder / path.name)
    # Zipping a folder wraps it in its own name, which is neither a tag nor a split.
    paths = [path.relative_to(folder).parts for path in listing.walk(folder)]
    tops = {parts[0] for parts in paths}
    if len(tops) == 1 and len(paths[0]) > 1:
        (top,) = tops
        if listing.canonical_split(top) not in ("train", "val", "test"):
            return folder / top
    return folder


def stamp(paths: Iterable[Path], options: SourceOptions) -> str:
    """A digest of the files' names, sizes and times, and of the flags that say how to read them."""
    digest = hashlib.sha256(repr((options.tag_separator, options.blank_labels)).encode())
    for path in sorted(set(map(os.fsencode, paths))):
        try:
            status = os.stat(path)  # noqa: PTH116
            digest.update(b"%s %d %d\0" % (path, status.st_size, status.st_mtime_ns))
        except OSError:
            digest.update(path + b" missing\0")
    return digest.hexdigest()
