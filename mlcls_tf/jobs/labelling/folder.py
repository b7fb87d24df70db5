"""What labelling keeps in a model folder. Training leaves all of it alone."""

import dataclasses
import json
from pathlib import Path
from typing import Self

from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

LABELS_NAME, WORK_NAME = "labels.csv", "labelling"
FLAGS_NAME = "resolved.flags"  # Every training run writes this.


class LabelFolder:
    """The paths that labelling uses in MODEL_DIR."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.labels, self.work = self.path / LABELS_NAME, self.path / WORK_NAME
        # The labels less those of deleted photos. It is beside labels.csv to share its paths.
        self.found_labels = self.path / ".labels-of-found-photos.csv"
        self.notes = self.work / "notes.json"
        # Photos that have no file of their own in the source, such as those of an archive.
        self.copies = self.work / "photos"

    def check_is_ours(self, source: Path) -> None:
        """Refuses a folder where writing labels.csv would change the user's own files."""
        if source.resolve() == self.path or (
            source.resolve() == self.labels and not self.notes.exists()
        ):
            raise UserError(
                f"The labels would be written into the source, {source}. Give another --model_dir."
            )
        if self.path.is_file():
            raise UserError(f"--model_dir={self.path} is a file. Give a new folder.")
        if not self.path.exists() or self.notes.exists() or (self.path / FLAGS_NAME).exists():
            return
        for entry in self.path.iterdir():
            if entry.name not in (LABELS_NAME, WORK_NAME) and not entry.name.startswith("."):
                raise UserError(
                    f"--model_dir={self.path} holds files that are not labels or a model, such as "
                    f"{entry.name}. Give a new or empty folder."
                )


@dataclasses.dataclass
class Notes:
    """What the page remembers beside the labels. No label depends on it.

    Attributes:
        root: The folder of the source's photos, as the names in labels.csv begin.
        format: The format that the source was read in.
        classes: The last --classes, each with its description.
        names: Each tag name that was ever used, and the tag's name after renames and merges.
        descriptions: Of the tags that have one.
        reviewed: For each tag, the keys of the photos whose doubt has been answered.
    """

    root: str = ""
    format: str | None = None
    classes: dict[str, str] = dataclasses.field(default_factory=dict)
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    descriptions: dict[str, str] = dataclasses.field(default_factory=dict)
    reviewed: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The notes in the file, or empty ones if there is none."""
        try:
            return cls(**json.loads(path.read_bytes())) if path.exists() else cls()
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({error}). It holds no labels: rename it and run this again."
            ) from error

    def write(self, path: Path) -> None:
        files.write_text(path, json.dumps(vars(self), indent=1) + "\n")

    def after_renaming(self, old: str, new: str) -> Self:
        """The notes once the tag `old` has been renamed to `new`, or merged into it."""
        names = {name: new if now == old else now for name, now in self.names.items()}
        descriptions, reviewed = dict(self.descriptions), dict(self.reviewed)
        if old in descriptions:
            descriptions.setdefault(new, descriptions.pop(old))
        reviewed[new] = sorted({*reviewed.pop(old, []), *reviewed.get(new, [])})
        return dataclasses.replace(
            self, names=names | {old: new, new: new}, descriptions=descriptions, reviewed=reviewed
        )
