"""Seeded sets of few, incomplete or no labels, cut from fully labelled photos."""

import csv
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrecords_tools.base import files
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

EIGHT_TAGS = ("bicycle", "bird", "boat", "car", "cat", "dog", "horse", "person")


@dataclasses.dataclass(frozen=True)
class Photos:
    """Paths [N], and the states [N, C] of some classes in them."""

    paths: np.ndarray
    classes: tuple[str, ...]
    states: np.ndarray

    @classmethod
    def of_voc(cls, folder: Path, split: str) -> "Photos":
        """From VOC's lists for each class, in which 0 marks one with only difficult instances."""
        lists = sorted((folder / "ImageSets" / "Main").glob(f"*_{split}.txt"))
        tables = np.array([np.loadtxt(path, str) for path in lists])
        marks = tables[..., 1].astype(int).T
        return cls(
            np.array([str(folder / "JPEGImages" / f"{name}.jpg") for name in tables[0, :, 0]]),
            tuple(path.stem.removesuffix(f"_{split}") for path in lists),
            np.select([marks > 0, marks < 0], [PRESENT, ABSENT], UNKNOWN),
        )

    @classmethod
    def of_table(cls, *paths: Path) -> "Photos":
        """From CSV files in one folder, with the columns `image` and `labels` (joined by `;`)."""
        rows = [row for path in paths for row in read_table(path)]
        tags = [set(row["labels"].split(";")) - {""} for row in rows]
        classes = tuple(sorted(set().union(*tags)))
        return cls(
            np.array([str(paths[0].parent / row["image"]) for row in rows]),
            classes,
            np.array([[PRESENT if name in own else ABSENT for name in classes] for own in tags]),
        )

    @property
    def present(self) -> np.ndarray:
        return self.states == PRESENT

    def where(self, rows: np.ndarray) -> "Photos":
        return Photos(self.paths[rows], self.classes, self.states[rows])

    def draw(self, count: int, seed: int = 0) -> "Photos":
        """So many photos at random, in their first order."""
        return self.where(np.sort(np.random.default_rng(seed).permutation(len(self.paths))[:count]))

    def only(self, classes: Sequence[str]) -> "Photos":
        columns = [self.classes.index(name) for name in classes]
        return Photos(self.paths, tuple(classes), self.states[:, columns])

    def with_one_tag(self) -> "Photos":
        """Each photo keeps one of its tags, at random."""
        luck = np.random.default_rng(1).random(self.states.shape) * self.present
        return self._keeping(self.present & (luck == luck.max(axis=1, keepdims=True)))

    def with_tags_dropped(self, share: float) -> "Photos":
        """Exactly that share of all tags is dropped, which leaves some photos with none."""
        tags, kept = np.flatnonzero(self.present), self.present
        kept.flat[np.random.default_rng(1).permutation(tags)[: round(share * len(tags))]] = False
        return self._keeping(kept)

    def write_table(self, path: Path) -> None:
        """Lists each photo's tags. A list cannot say "unknown", so such a class is left out."""
        path.parent.mkdir(parents=True, exist_ok=True)
        tags = [";".join(np.array(self.classes)[row]) for row in self.present]
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("image", "labels"), *zip(self.paths, tags, strict=True)])

    def write_columns(self, path: Path) -> None:
        """Writes a column for each class, with 1, 0 or `?` in it."""
        cells = np.select([self.present, self.states == ABSENT], ["1", "0"], "?")
        with (
            files.replacing(path) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows([("image", *self.classes), *np.c_[self.paths, cells]])

    def write_folder(self, folder: Path) -> None:
        """Copies the photos, without their labels."""
        folder.mkdir(parents=True, exist_ok=True)
        for path in self.paths:
            shutil.copy2(path, folder)

    def _keeping(self, tags: np.ndarray) -> "Photos":
        return Photos(self.paths, self.classes, np.where(tags, PRESENT, ABSENT))


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
