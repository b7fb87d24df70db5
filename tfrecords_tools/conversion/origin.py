"""Which source the flags name, how to read it, and how to tell that it has changed."""

import dataclasses
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import archives, downloads
from tfrecords_tools.records import manifest
from tfrecords_tools.sources import listing
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.class_list import read_classes
from tfrecords_tools.sources.formats import FORMATS, reader_of
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.recognition import recognise

# Raise this when a fix makes the same files give other records, so that old ones are made again.
READERS_REVISION = 2


@dataclasses.dataclass(frozen=True)
class Origin:
    """A source, and how the user wants it read.

    Attributes:
        source: An absolute path, or the name of a benchmark, a tfds dataset, rows or the demo.
        format: One of FORMATS, or None to recognise it.
        classes: The classes that the user names, each with its description.
        ignore_labels: Whether only the photos are wanted.
    """

    source: str
    format: str | None
    classes: dict[str, str]
    ignore_labels: bool = False

    @classmethod
    def of(cls, options: SourceOptions) -> "Origin":
        """The source that `options` name. It need not exist."""
        classes = read_classes(options.classes)
        if options.source:
            if options.format == "demo":
                raise UserError("--format=demo makes its own pictures. Leave it or --source out.")
            path = cli.path_of(options.source)
            is_name = options.format == "tfds" and not path.exists()
            return cls(options.source if is_name else str(path.resolve()), options.format, classes)
        if options.format == "demo":
            return cls("demo", "demo", classes)
        if options.download:
            needed = downloads.BENCHMARKS[options.download].format
            if options.format not in (None, needed):
                raise UserError(
                    f"--download={options.download} has --format={needed}, not {options.format}. "
                    "To convert your own data, pass --source."
                )
            return cls(options.download, needed, classes)
        where = f"{options.records_dir} holds no records" if options.records_dir else "No data"
        raise UserError(f"{where}: pass --source, or a --records_dir with records.")

    def default_records_dir(self) -> Path:
        """A folder in the user's cache for this source and these classes, whatever the format."""
        name = re.sub(r"[^\w.-]+", "_", Path(self.source).name)[:60].lstrip(".")
        identity = ascii((self.source, list(self.classes), self.ignore_labels))
        digest = hashlib.sha256(identity.encode()).hexdigest()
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
            raise UserError(f"{options.source}: there is no such file or folder.")
        if not path.is_dir():
            return [path] if archives.is_archive(path) else []
        if not any(map(archives.is_archive, path.iterdir())):
            return []
        found = listing.walk(path)
        if any(map(listing.is_image, found)):  # The archives have been unpacked here.
            return []
        return [file for file in found if file.parent == path]

    def read(self, path: Path, options: SourceOptions, earlier: str | None) -> tuple[str, Dataset]:
        """The format and the content of `path`, which is the source or its unpacked copy.

        Args:
            earlier: The format of the records that this source gave before, if there are any.
        """
        format = self.format
        if self.ignore_labels and path.is_dir():
            format = "photos"
        elif format is None:
            if manifest.is_ours(path):
                raise UserError(f"{path} holds records. Pass it as --records_dir, not --source.")
            format = recognise(path, options, earlier)
            print(f"Format: {FORMATS[format].title} (--format={format})", flush=True)
        dataset = reader_of(format)(path, options)
        if self.ignore_labels:
            images = [
                AnnotatedImage(
                    each.source_id, each.split, each.image, labelled=False, group=each.group
                )
                for each in dataset.images
            ]
            dataset = Dataset(images, (), dataset.findings, dataset.files)
        return format, dataset

    def stamp(self, paths: Iterable[Path], options: SourceOptions) -> str:
        """A digest of the files' names, sizes and times, and of how they are read."""
        how = (READERS_REVISION, options.tag_separator, options.blank_labels, list(self.classes))
        digest = hashlib.sha256(ascii((*how, self.source, self.ignore_labels)).encode())
        for path in sorted(set(map(os.fsencode, paths))):
            try:
                status = os.stat(path)  # noqa: PTH116
                digest.update(b"%s %d %d\0" % (path, status.st_size, status.st_mtime_ns))
            except OSError:
                digest.update(path + b" missing\0")
        return digest.hexdigest()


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
