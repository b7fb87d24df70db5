"""What the writer of any tool's format is given."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mlcls_tf.serving.rows import Tags
from tfrecords_tools.base import text, written
from tfrecords_tools.base.errors import UserError

Writer = Callable[[Path, Tags], None]


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of `predict --to`.

    Attributes:
        photos: All that will be tagged. They are gone through once, and not held in memory.
        classes: The model's.
        model: A name for the model.
        paths: The file of predictions and the file of the tool's settings, if the format has them.
        overwrite: Whether those may be replaced after somebody has edited them.
        say: Takes what the user needs to know at the end.
    """

    photos: Iterable[Path]
    classes: Sequence[str]
    model: str
    paths: Sequence[Path]
    overwrite: bool
    say: Callable[[str], object]

    @functools.cached_property
    def folder(self) -> Path:
        """The deepest folder that holds all the photos. Links are not followed."""
        parents = itertools.groupby(photo.parent for photo in self.photos)
        folders = (_absolute(parent) for parent, _ in parents)
        first = next(folders, Path.cwd())  # A shard may have no photos.
        return functools.reduce(lambda *pair: Path(os.path.commonpath(pair)), folders, first)

    def name_of(self, photo: Path) -> str:
        """The photo's path below `folder`."""
        below = _absolute(photo.parent).parts[len(self.folder.parts) :]
        name = "/".join((*below, photo.name))
        if text.printable_path(name) != name or any(each < " " for each in name):
            raise UserError(f"{str(photo)!a}: other tools cannot take this name. Rename it.")
        return name

    def write_settings(self, content: str) -> None:
        """Writes the second of the `paths`."""
        with written.replacing(self.paths[1], overwrite=self.overwrite) as scratch:
            scratch.write_text(content, encoding="utf-8")


def _absolute(folder: Path) -> Path:
    return Path(os.path.abspath(folder))  # noqa: PTH100
