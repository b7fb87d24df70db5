"""The neutral types that every source yields."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from tfrecords_tools.sources.findings import Findings


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    """One instance, as the source gives it; conversion reorders, clips and counts.

    Corners are continuous, from the top left: a box over the whole image runs from 0 to the width
    in pixels or, if `relative`, from 0 to 1.
    """

    label: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    relative: bool = False
    difficult: bool = False


@dataclasses.dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """One image and what its source says about it. A class that it does not mention is absent.

    Attributes:
        source_id: The source's name for the image, unique within its split.
        split: The source's split, such as `train`, `val` or `test`.
        image: The file, or its bytes where the source has no files.
        origin: The annotation's file (and row), for messages.
        boxes: Its instances. A class with difficult ones only is unknown.
        present: Classes that are present, with or without a box.
        unknown: Classes that the source leaves open.
        labelled: False where the classes that it does not mention are unknown instead.
        size: The (width, height) that the annotation states, if it does.
        group: Images with one non-empty group stay on one side of any split that we make.
        absent: Classes that are stated to be absent, which matters where `labelled` is False.
    """

    source_id: str
    split: str
    image: Path | bytes
    origin: str = ""
    boxes: tuple[Box, ...] = ()
    present: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    labelled: bool = True
    size: tuple[int, int] | None = None
    group: str = ""
    absent: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a reader returns. Class names are as typed: conversion merges their spellings.

    Attributes:
        images: Every image. Iterated once, so a generator will do when `classes` is complete.
        classes: Every class, in the source's order, or sorted where it has none.
        findings: The reader's repairs and problems; conversion adds its own and reports them all.
        files: The files that the result depends on, to tell when the source has changed. Where
            `images` is a list, its image files need not be among them.
        explicit_absence: Whether the source states that a class is absent, as a 0 in a class's
            column does, instead of just leaving the tag out.
        ruled_out: Where a source states only some of its absences: those classes, by image id.
    """

    images: Iterable[AnnotatedImage]
    classes: tuple[str, ...]
    findings: Findings
    files: tuple[Path, ...] = ()
    explicit_absence: bool = False
    ruled_out: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        images: list[AnnotatedImage],
        findings: Findings,
        annotation_files: Iterable[Path],
        declared: Iterable[str] = (),
    ) -> "Dataset":
        """A dataset whose classes are the `declared` ones, then the images' others, sorted."""
        used: set[str] = set()
        for image in images:
            used.update(image.present, image.unknown, image.absent)
            used.update(box.label for box in image.boxes)
        classes = tuple(dict.fromkeys([*declared, *sorted(used)]))
        return cls(images, classes, findings, tuple(annotation_files))
