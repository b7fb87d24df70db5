"""PASCAL VOC, as its publishers and as labelling tools write it."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import listing
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.voc.annotations import Annotation, read_annotation
from tfrecords_tools.sources.voc.lists import Lists, read_lists
from tfrecords_tools.sources.voc.matching import ImageIndex, match
from tfrecords_tools.sources.voc.trees import Tree, find_trees


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads the folder of a VOC export, or any folder above it."""
    if not source.is_dir():
        raise UserError(f"{source}: --format=voc reads a folder or an archive, not a single file.")
    trees = find_trees(source)
    if not any(tree.images for tree in trees):
        raise UserError(f"{source} has no images. Pass the folder with both images and XML files.")
    if not any(tree.xmls or tree.lists for tree in trees):
        raise UserError(f"{source} has no XML files and no ImageSets. Is its --format voc?")
    findings = Findings()
    images: list[AnnotatedImage] = []
    classes: set[str] = set()
    explicit_absence = False
    ids = _ids([image for tree in trees for image in tree.images], source)
    for tree in trees:
        lists = read_lists(tree.lists, findings)
        classes.update(lists.labels)
        explicit_absence |= any(-1 in labels.values() for labels in lists.labels.values())
        images += _read_tree(tree, lists, source, ids, findings)
    classes.update(Dataset.of(images, findings, ()).classes)
    if not images and not findings.problems:
        raise UserError(
            f"No image in {source} has a VOC XML file of its name, or a label in a list."
        )
    files = tuple(path for tree in trees for path in (*tree.images, *tree.xmls, *tree.lists))
    return Dataset(images, tuple(sorted(classes)), findings, files, explicit_absence)


def _ids(images: list[Path], source: Path) -> dict[Path, str]:
    """Each image's stem, or its path in the source where another image has that stem."""
    stems = [image.stem for image in images]
    counts = collections.Counter(stems)
    return {
        image: stem if counts[stem] == 1 else image.relative_to(source).as_posix()
        for image, stem in zip(images, stems, strict=True)
    }


def _read_tree(
    tree: Tree, lists: Lists, source: Path, ids: dict[Path, str], findings: Findings
) -> Iterator[AnnotatedImage]:
    index = ImageIndex(tree.images)
    annotations = _read_xmls(tree.xmls, index, findings)
    xml_of = match({xml: found.filename for xml, found in annotations.items()}, index, findings)
    splits = lists.splits or ({} if annotations else lists.class_splits)
    if splits:
        members = list(_listed(splits, index, tree, xml_of, findings))
    else:
        members = _by_folder([image for image in tree.images if image in xml_of], source)
    withheld = _withheld_splits(lists)
    used = set()
    for split, listed_id, path in members:
        xml = xml_of.get(path)
        rows = {name: labels.get(listed_id) for name, labels in lists.labels.items()}
        if split in withheld or (not xml and split == "test" and not any(rows.values())):
            findings.repair("image without labels, every class unknown", path)
            yield AnnotatedImage(ids[path], split, path, labelled=False)
        elif xml:
            said = _with_listed_tags(annotations[xml], rows, xml, findings)
            yield AnnotatedImage(
                ids[path],
                split,
                path,
                str(xml),
                said.boxes,
                said.present,
                said.unknown,
                size=said.size,
            )
        elif any(value is not None for value in rows.values()):
            present = tuple(name for name, value in rows.items() if value == 1)
            unknown = tuple(name for name, value in rows.items() if not value)
            yield AnnotatedImage(ids[path], split, path, present=present, unknown=unknown)
        else:
            continue
        used.add(path)
    for path in tree.images:
        if path in used:
            continue
        if path in xml_of:
            findings.repair("XML in no list left out", xml_of[path])
        else:
            findings.repair("image without XML left out", path)


def _read_xmls(paths: list[Path], index: ImageIndex, findings: Findings) -> dict[Path, Annotation]:
    annotations = {}
    for path in paths:
        if annotation := read_annotation(path, findings):
            annotations[path] = annotation
        elif index.named(path.stem):
            findings.problem(path, "it is not VOC XML, whose outermost tag is <annotation>.")
        else:
            findings.repair("XML of another kind left out", path)
    return annotations


def _listed(
    splits: dict[str, dict[str, Path]],
    index: ImageIndex,
    tree: Tree,
    xml_of: dict[Path, Path],
    findings: Findings,
) -> Iterator[tuple[str, str, Path]]:
    """Yields the split, the id and the image of each line. An id is an image's or an XML's name."""
    xml_stems = {xml.stem for xml in tree.xmls}
    image_of = {xml.stem: image for image, xml in xml_of.items()}
    for split, lines in splits.items():
        seen = set()
        for line, list_path in lines.items():
            found = index.listed(line) or ([image_of[line]] if line in image_of else [])
            if len(found) > 1:
                found = [image for image in found if image in xml_of] or found
            if len(found) > 1:
                cause = f"{line!r} fits {found[0]} and {found[1]}. Add its folder or extension."
                findings.problem(list_path, cause)
            elif found and found[0] not in seen:
                seen.add(found[0])
                yield split, line, found[0]
            elif not found and line not in xml_stems:  # A lone XML file is reported elsewhere.
                cause = (
                    f"it names {line[:200]!r}, and there is no such image. Add it, or cut the line."
                )
                findings.problem(list_path, cause)


def _by_folder(images: list[Path], source: Path) -> list[tuple[str, str, Path]]:
    """Each image's split, id and path, for a source without lists. Folders may name splits."""
    depth = len(source.parts)
    splits = []
    for image in images:
        names = map(listing.canonical_split, image.parts[depth:-1])
        splits.append(next((name for name in names if name in ("train", "val", "test")), ""))
    if not all(splits) and len(set(splits) - {""}) < 2:  # A lone `test` may be a coincidence.
        splits = [""] * len(images)
    return [
        (split or "train", image.stem, image) for split, image in zip(splits, images, strict=True)
    ]


def _withheld_splits(lists: Lists) -> set[str]:
    """A test split whose per-class lists hold nothing but 0 has no labels, whatever XML it has."""
    ids = lists.class_splits.get("test", {})
    says = any(labels.get(image_id) for labels in lists.labels.values() for image_id in ids)
    return {"test"} if ids and not says else set()


def _with_listed_tags(
    said: Annotation, rows: dict[str, int | None], xml: Path, findings: Findings
) -> Annotation:
    """Adds what the per-class lists say of classes that the XML does not mention.

    CVAT keeps an image's tags in those lists alone, and its boxes in the XML alone.
    """
    present = {*said.present, *(box.label for box in said.boxes if not box.difficult)}
    mentioned = {*present, *said.unknown, *(box.label for box in said.boxes)}
    if any(rows.get(name) and (rows[name] == 1) != (name in present) for name in mentioned):
        findings.repair("per-class list that disagrees, the XML used", xml)
    added = {
        name: value for name, value in rows.items() if value in (0, 1) and name not in mentioned
    }
    if not added:
        return said
    return dataclasses.replace(
        said,
        present=(*said.present, *(name for name in added if added[name])),
        unknown=(*said.unknown, *(name for name in added if not added[name])),
    )
