"""Photos without labels: every class is unknown in each of them."""

from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import is_image
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.own_output import source_files
from tfrecords_tools.sources.split_names import by_split_folder


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads every photo below the folder. The dataset has no classes until some are added."""
    findings = Findings()
    photos = list_photos(source, findings)
    return Dataset(list(unlabelled(source, photos)), (), findings, tuple(photos))


def list_photos(folder: Path, findings: Findings) -> list[Path]:
    """The photos below `folder`, of which there must be some. Other files are counted."""
    photos, others = photos_and_others(folder)
    for path in others:
        findings.repair("file that is not an image, left out", path)
    return photos


def photos_and_others(folder: Path) -> tuple[list[Path], list[Path]]:
    """The photos below `folder`, of which there must be some, and the other files."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the folder that holds the photos.")
    photos: list[Path] = []
    others: list[Path] = []
    for path in source_files(folder):
        (photos if is_image(path) else others).append(path)
    if not photos:
        raise UserError(f"{folder}: no images in this folder or below it.")
    return photos, others


def unlabelled(root: Path, photos: list[Path]) -> Iterator[AnnotatedImage]:
    """Each photo with its path below `root` as its id, and with its folder's split."""
    for path, split, _ in by_split_folder(root, photos):
        name = "/".join(path.parts[len(root.parts) :])
        yield AnnotatedImage(name, split, path, str(path), labelled=False)
