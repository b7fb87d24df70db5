"""Opening records, and random access to them."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfrecords_tools.base import cache
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records import keys, manifest, shards


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """An index of N records, without their images.

    Attributes:
        ids: The source's name for each image.
        digests: The SHA-256 of each stored image, in hex.
        groups: Images with one non-empty group belong on one side of a split.
        states: int8 [N, C], each ABSENT, PRESENT or UNKNOWN.
        sizes: int64 [N, 2], height and width.
        boxes: For each, float32 [K, 6]: class, xmin, ymin, xmax, ymax (fractions), difficult.
        places: Each record's shard and byte offset.
    """

    ids: list[str]
    digests: list[str]
    groups: list[str]
    states: np.ndarray
    sizes: np.ndarray
    boxes: list[np.ndarray]
    places: list[tuple[shards.Shard, int]]

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, indices: Iterable[int] | np.ndarray) -> "Examples":
        """The examples at the integer `indices`, in that order."""
        rows = np.arange(len(self))[list(indices)].tolist()
        return Examples(
            ids=[self.ids[row] for row in rows],
            digests=[self.digests[row] for row in rows],
            groups=[self.groups[row] for row in rows],
            states=self.states[rows],
            sizes=self.sizes[rows],
            boxes=[self.boxes[row] for row in rows],
            places=[self.places[row] for row in rows],
        )

    def read(self, index: int) -> bytes:
        """The serialized record. Safe to call from several threads."""
        shard, offset = self.places[index]
        return shard.read(offset)

    def image(self, index: int) -> bytes:
        """The stored image: an upright RGB JPEG or PNG."""
        return keys.image_of(self.read(index))

    def fingerprint(self) -> str:
        """A hex digest that changes with any id, image, label, box or group, or with the order."""
        counts = [len(boxes) for boxes in self.boxes]
        digest = hashlib.sha256(json.dumps([self.ids, self.digests, self.groups, counts]).encode())
        for array in (self.states, *self.boxes):
            digest.update(array.tobytes())
        return digest.hexdigest()


class Records:
    """A folder of finished records.

    Attributes:
        path: The folder.
        classes: The names, in the order of every class axis.
        splits: The number of images in each split.
        descriptions: The description that `--classes` gave, for each class that has one.
        format: The format that the source was read in, or `rows` for rows given in Python.
        source: The source's absolute path, or its name where it has no path.
        explicit_absence: Whether the source states that classes are absent, as 0/1 columns do.
            Otherwise a class is absent only because the image was not tagged with it.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = cache.claim(Path(path))
        self._manifest = manifest.load(self.path)
        self._manifest.check_shards(self.path)
        self.classes = self._manifest.classes
        self.descriptions = self._manifest.descriptions
        self.format = self._manifest.format
        self.source = self._manifest.source
        self.explicit_absence = self._manifest.explicit_absence
        self.splits = {
            split: sum(entry.records for entry in entries)
            for split, entries in self._manifest.splits.items()
        }

    def examples(self, splits: str) -> Examples:
        """Indexes a split, or a sum such as `train+val`, checking every record on the way."""
        ids: list[str] = []
        digests, groups, states, sizes, boxes, places = [], [], [], [], [], []
        for entry in self._entries(splits):
            shard = shards.Shard(self.path / entry.name)
            start = len(ids)
            for offset, serialized in shard:
                record, _ = keys.deserialize(serialized)
                ids.append(record.source_id)
                digests.append(record.digest)
                groups.append(record.group)
                states.append(record.states)
                sizes.append(record.size)
                boxes.append(record.boxes)
                places.append((shard, offset))
            if (count := len(ids) - start) != entry.records:
                raise shards.damaged(shard.path, f"it has {count} records, not {entry.records}")
        return Examples(ids, digests, groups, np.stack(states), np.array(sizes), boxes, places)

    def ruled_out(self, examples: Examples) -> np.ndarray:
        """bool [N, C]: the stated absences, of a source whose other absences are only implied."""
        stated = np.zeros(examples.states.shape, bool)
        for row, name in enumerate(examples.ids):
            stated[row, self._manifest.ruled_out.get(name, [])] = True
        return stated

    def _entries(self, splits: str) -> list[manifest.ShardEntry]:
        names = [name.strip() for name in splits.split("+")]
        for name in names:
            if name not in self.splits:
                raise UserError(
                    f"{self.path} has no split {name!r}. Its splits: {', '.join(self.splits)}."
                )
            if names.count(name) > 1:
                raise UserError(f"The split {name!r} is named twice in {splits!r}.")
        return [entry for name in names for entry in self._manifest.splits[name]]
