"""The metadata beside the shards, in the layout that tensorflow-datasets opens."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records import keys, shards

FORMAT_VERSION = 1
INFO_NAME = "dataset_info.json"  # Put in place last: records without it are unfinished.
METADATA_NAME = "metadata.json"  # Put in place first: it marks the folder as ours.
SHARD_PATTERN = "records-*.tfrecord-*-of-*"
_VERSION_KEY = "mlcls_format_version"


@dataclasses.dataclass(frozen=True)
class ShardEntry:
    """What one shard must hold."""

    name: str
    records: int
    bytes: int


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Everything that is known about the records without reading them.

    Attributes:
        classes: The names, in the order of every array with a class axis.
        splits: Each split's shards, in order.
        format: The source's format.
        source: The source's absolute path, or its name where it has none.
        stamp: A digest that changes whenever the source, or the way it is read, does.
        explicit_absence: Whether the source states absence instead of just leaving tags out.
        descriptions: The user's description of each class that has one.
        ruled_out: Where the source states only some absences: those classes' indices, by image id.
    """

    classes: tuple[str, ...]
    splits: dict[str, list[ShardEntry]]
    format: str
    source: str
    stamp: str
    explicit_absence: bool = False
    descriptions: dict[str, str] = dataclasses.field(default_factory=dict)
    ruled_out: dict[str, list[int]] = dataclasses.field(default_factory=dict)

    def check_shards(self, folder: Path) -> None:
        """Raises if a shard is missing or cut short. TensorFlow would not always notice."""
        for entry in (entry for entries in self.splits.values() for entry in entries):
            path = folder / entry.name
            if not path.is_file():
                raise shards.damaged(path, "it is missing")
            if (size := path.stat().st_size) != entry.bytes:
                raise shards.damaged(path, f"it has {size:,} bytes instead of {entry.bytes:,}")


def shard_name(split: str, index: int, count: int) -> str:
    """The file name that tensorflow-datasets expects."""
    return f"records-{split}.tfrecord-{index:05d}-of-{count:05d}"


def is_ours(folder: Path) -> bool:
    """Whether a conversion has put records in `folder`, whether or not it finished."""
    path = folder / METADATA_NAME
    return path.is_file() and _VERSION_KEY.encode() in path.read_bytes()


def is_finished(folder: Path) -> bool:
    """Whether `folder` holds the records of a conversion that ran to its end."""
    return (folder / INFO_NAME).is_file() and is_ours(folder)


def load(folder: Path) -> Manifest:
    """The manifest of finished records."""
    if not is_finished(folder):
        raise UserError(
            f"{folder} holds no finished records. Make them with `mlcls convert --source=SOURCE`."
        )
    path = folder / METADATA_NAME
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop(_VERSION_KEY)) > FORMAT_VERSION:
            raise UserError(
                f"{folder} has records of format version {version}, and this program reads up to "
                f"version {FORMAT_VERSION}. Upgrade it, or convert into another --records_dir."
            )
        splits = {
            split: [ShardEntry(**entry) for entry in entries]
            for split, entries in fields.pop("splits").items()
        }
        return Manifest(classes=tuple(fields.pop("classes")), splits=splits, **fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise shards.damaged(path, f"it cannot be read ({error})") from error


def save_metadata(manifest: Manifest, folder: Path) -> None:
    """Replaces `metadata.json` alone, which is enough when only the descriptions changed."""
    fields = {_VERSION_KEY: FORMAT_VERSION, **dataclasses.asdict(manifest)}
    files.write_text(folder / METADATA_NAME, json.dumps(fields, indent=1))


def save(manifest: Manifest, folder: Path) -> None:
    """Writes the metadata files into `folder`."""
    info = {
        "name": "records",
        "version": f"{FORMAT_VERSION}.0.0",
        "fileFormat": "tfrecord",
        "splits": [
            {
                "name": split,
                "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
                "shardLengths": [entry.records for entry in entries],
                "numBytes": sum(entry.bytes for entry in entries),
            }
            for split, entries in manifest.splits.items()
        ],
    }
    save_metadata(manifest, folder)
    contents: dict[str, Any] = {
        "features.json": keys.tfds_features(len(manifest.classes)),
        INFO_NAME: info,
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    names = "".join(f"{name}\n" for name in manifest.classes)
    for key in keys.LABEL_KEYS:
        (folder / f"{key.replace('/', '.')}.labels.txt").write_text(names, encoding="utf-8")
