"""The class names and split paths of a YOLO export: `data.yaml`, or a list of names."""

import dataclasses
from pathlib import Path

import yaml

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.class_list import without_numbers
from tfrecords_tools.sources.listing import canonical_split, walk
from tfrecords_tools.sources.split_names import SPLITS
from tfrecords_tools.sources.text_files import read_text


@dataclasses.dataclass(frozen=True)
class Config:
    """What an export says about itself.

    Attributes:
        names: The class that each number in the label files stands for.
        splits: Each split's folders or lists, as written: they may be stale.
        keypoints: Whether the numbers after a box are keypoints, so that no line is a polygon.
        folder: Its `path`, the dataset's folder, as written. The splits' paths start there.
    """

    path: Path
    names: dict[int, str]
    splits: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    keypoints: bool = False
    folder: str = ""


def is_yaml(path: Path) -> bool:
    """Whether the file may be a `data.yaml`."""
    return path.suffix.lower() in (".yaml", ".yml")


def is_name_list(path: Path) -> bool:
    """Whether the file is what labelImg, Label Studio, CVAT or Darknet keep their classes in."""
    return path.name.lower() == "classes.txt" or path.suffix.lower() in (".names", ".labels")


def find_config(source: Path) -> Config:
    """The export's configuration. Where several files name the classes, they must agree."""
    files = walk(source) if source.is_dir() else [source]
    files = [path for path in files if is_yaml(path) or is_name_list(path)]
    nearest_first = sorted(files, key=lambda path: (len(path.parts), path.stem != "data"))
    configs = [config for path in filter(is_yaml, nearest_first) if (config := _read_yaml(path))]
    configs = configs or [_read_name_list(path) for path in filter(is_name_list, nearest_first)]
    if not configs:
        raise UserError(
            f"{source}: no data.yaml with `names`, and no classes.txt. Add one that lists the "
            "classes in the order of their numbers."
        )
    for other in configs[1:]:
        if other.names != configs[0].names:
            raise UserError(f"{configs[0].path} and {other.path} name different classes. Keep one.")
    return configs[0]


def _read_name_list(path: Path) -> Config:
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in lines or not lines:
        raise UserError(
            f"{path}, line {[*lines, ''].index('') + 1}: no class name. A name's line gives its "
            "number, so fill the line or remove it."
        )
    return Config(path, dict(enumerate(without_numbers(lines))))


def _read_yaml(path: Path) -> Config | None:
    # Unlike loading, `compose` runs nothing and leaves names such as `no` and `007` as text.
    try:
        document = yaml.compose(read_text(path), Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    pairs = document.value if isinstance(document, yaml.MappingNode) else []
    fields = {canonical_split(_text(key)): value for key, value in pairs}
    if "names" not in fields:
        return None
    node = fields["names"]
    if isinstance(node, yaml.MappingNode):
        entries = [(_text(number), _text(name)) for number, name in node.value]
    elif isinstance(node, yaml.SequenceNode):
        entries = [(str(number), _text(name)) for number, name in enumerate(node.value)]
    else:
        entries = []
    names = {int(number): name for number, name in entries if number.isdecimal() and name}
    if not names or len(names) != len(entries):
        raise UserError(
            f"{path}: `names` must list the classes, or give each number one name, as `0: cat`."
        )
    if (count := _text(fields.get("nc"))).isdecimal() and int(count) != len(names):
        raise UserError(f"{path}: `nc` is {count}, but `names` has {len(names)}. Correct one.")
    splits = {split: _texts(fields[split]) for split in SPLITS if split in fields}
    return Config(
        path, dict(sorted(names.items())), splits, "kpt_shape" in fields, _text(fields.get("path"))
    )


def _text(node: yaml.Node | None) -> str:
    return node.value.strip() if isinstance(node, yaml.ScalarNode) else ""


def _texts(node: yaml.Node) -> list[str]:
    return list(filter(None, map(_text, node.value if isinstance(node.value, list) else [node])))
