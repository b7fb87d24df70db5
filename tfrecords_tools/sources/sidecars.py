"""A text file of tags beside each photo, as image taggers and their editors write them."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import folded
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.photos import photos_and_others, unlabelled
from tfrecords_tools.sources.tables.tag_cells import TagCell, split_cells
from tfrecords_tools.sources.text_files import read_lines
from tfrecords_tools.sources.untagged import settle_untagged

TEXT_SUFFIXES = (".txt", ".tags", ".caption")


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads the folder. A photo without a text file has every class unknown."""
    findings = Findings()
    photos, others = photos_and_others(source)
    texts = [path for path in others if path.suffix.lower() in TEXT_SUFFIXES]
    sidecars = sidecars_of(photos, texts)
    if not sidecars:
        raise UserError(f"{source}: no photo has a text file of its name, as a.txt is for a.jpg.")
    for path in sorted(set(texts).difference(sidecars.values())):
        findings.repair("text file without an image, left out", path)
    cells = {}
    for photo, path in sidecars.items():
        with findings.collecting():
            text = "\n".join(line for _, line in read_lines(path))
            cells[photo] = TagCell(text, photo, str(path))
    tags = split_cells(list(cells.values()), options.tag_separator, findings)
    images = []
    for photo, image in zip(photos, unlabelled(source, photos), strict=True):
        if cell := cells.get(photo):
            image = dataclasses.replace(
                image, origin=cell.where, present=tags[cell.text], labelled=True
            )
        else:
            findings.repair("image without a text file, every class unknown", photo)
        images.append(image)
    blank = [image.labelled and not image.present for image in images]
    images = settle_untagged(images, blank, options.blank_labels, findings)
    return Dataset.of(images, findings, sidecars.values())


def sidecars_of(photos: Iterable[Path], candidates: Iterable[Path]) -> dict[Path, Path]:
    """The sidecar of each photo that has one: `a.jpg.EXT` or else `a.EXT`, in the same folder."""
    by_stem = {(path.parts[:-1], folded(path.stem)): path for path in candidates}
    found = {}
    for photo in photos if by_stem else ():
        keys = ((photo.parts[:-1], folded(name)) for name in (photo.name, photo.stem))
        if sidecar := next(filter(None, map(by_stem.get, keys)), None):
            found[photo] = sidecar
    return found
