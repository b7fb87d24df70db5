"""One picture of many records, each with its masks tinted in the colours of its labels."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps

from tfrecords_tools.base import written
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images.decoding import open_upright
from tfrecords_tools.reading import Examples
from tfrecords_tools.records import keys
from tfrecords_tools.records.states import PRESENT, UNKNOWN

_PICTURE = (280, 210)
_GAP, _LINE, _LABEL_LINES = 12, 18, 2
_TILE = (_PICTURE[0], _PICTURE[1] + (1 + _LABEL_LINES) * _LINE + 4)
_PAPER, _INK, _FAINT = "#1c1e24", "#f2f2f2", "#9aa0ab"
_COLOURS = ("#ffd23f", "#3ec9ff", "#ff6b8b", "#6be585", "#c792ff", "#ff9f43", "#4fe3d0", "#f58ee0")
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def choose(states: np.ndarray, count: int) -> list[int]:
    """Rows of `states` (int8 [N, C]): one of each class, rarest first, then an even spread."""
    present = states == PRESENT
    positives = present.sum(axis=0)
    chosen: list[int] = []
    for label in np.argsort(positives, kind="stable"):
        if len(chosen) < count and positives[label] and not present[chosen, label].any():
            chosen.append(int(present[:, label].argmax()))
    rest = np.setdiff1d(np.arange(len(states)), chosen)
    spread = np.linspace(0, len(rest) - 1, min(count - len(chosen), len(rest))).astype(int)
    return sorted(chosen + rest[spread].tolist())


def draw(examples: Examples, classes: Sequence[str]) -> Image.Image:
    """A grid of tiles. The tints come from the stored masks, so they show what training sees."""
    columns = min(len(examples), math.ceil(math.sqrt(1.3 * len(examples))))
    rows = math.ceil(len(examples) / columns)
    width, height = (side + _GAP for side in _TILE)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), _PAPER)
    for index in range(len(examples)):
        row, column = divmod(index, columns)
        tile = _tile(*keys.deserialize(examples.read(index)), classes)
        sheet.paste(tile, (_GAP + column * width, _GAP + row * height))
    return sheet


def check_output(path: Path) -> None:
    """Raises unless `path` names a picture that is new, or is an unchanged earlier preview."""
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--output must end in .png or .jpg, and is {path}.")
    written.check(path, "Pass another --output, or delete it.")


def save(sheet: Image.Image, path: Path) -> None:
    """Writes the picture in the format that the suffix of `path` names."""
    with written.replacing(path) as scratch:
        sheet.save(scratch, _FORMATS[path.suffix.lower()], quality=90)


def _tile(record: keys.Record, masks: dict[int, bytes], classes: Sequence[str]) -> Image.Image:
    picture = open_upright(record.image, 2 * max(_PICTURE))
    scale = min(_PICTURE[0] / picture.width, _PICTURE[1] / picture.height)
    picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
    colours = {label: _COLOURS[rank % len(_COLOURS)] for rank, label in enumerate(masks)}
    for label, png in masks.items():
        _tint(picture, Image.open(io.BytesIO(png)), colours[label])
    tile = Image.new("RGB", _TILE, _PAPER)
    tile.paste(picture, (0, _PICTURE[1] - picture.height))
    words = [
        (classes[label] + mark, colours.get(label, _INK))
        for state, mark in ((PRESENT, ""), (UNKNOWN, "?"))
        for label in np.flatnonzero(record.states == state).tolist()
    ]
    if not words or (len(words) > 1 and (record.states == UNKNOWN).all()):
        words = [("every class unknown" if words else "no labels", _FAINT)]
    _caption(ImageDraw.Draw(tile), " ".join(record.source_id.split()), words)
    return tile


def _tint(picture: Image.Image, mask: Image.Image, colour: str) -> None:
    """Tints the mask, more strongly where boxes overlap, and draws the outlines."""
    counts = mask.resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(colour, mask=counts.point(lambda count: min(60 * count, 150)))
    inner = ImageOps.crop(ImageOps.expand(counts, 2).filter(ImageFilter.MinFilter(5)), 2)
    picture.paste(colour, mask=ImageChops.subtract(counts, inner).point(lambda step: 255 * step))


def _caption(pen: ImageDraw.ImageDraw, source_id: str, words: list[tuple[str, str]]) -> None:
    font = ImageFont.load_default(14)
    top = _PICTURE[1] + 4
    pen.text((0, top), source_id if len(source_id) < 34 else f"...{source_id[-31:]}", _FAINT, font)
    left, line = 0.0, 1
    for shown, (word, colour) in enumerate(words):
        length = pen.textlength(word, font)
        room = _TILE[0] - (40 if line == _LABEL_LINES else 0)
        if left and left + length > room:
            if line == _LABEL_LINES:
                pen.text((left, top + line * _LINE), f"+{len(words) - shown}", _FAINT, font)
                return
            left, line = 0, line + 1
        pen.text((left, top + line * _LINE), word, colour, font)
        left += length + _GAP
