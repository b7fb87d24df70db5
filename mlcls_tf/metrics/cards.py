"""Small pictures with their maps, encoded to stand inside the report."""

import base64
import collections
import io
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfrecords_tools.images.drawing import overlay

Picture = Callable[[int], Image.Image]
Maps = Callable[[list[int]], np.ndarray]

_BATCH = 64  # Rows whose maps are in memory at once.
_PAGE_PIXELS = 6_000_000  # Shared among the cards, so that many of them still make a small page.
_SIDES = 112, 320


class Cell(NamedTuple):
    """One class in one image."""

    row: int
    column: int


class Card(NamedTuple):
    """A cell's picture, and the same under the class's map if there is one, as data URLs."""

    picture: str
    map: str | None


def draw_cards(cells: Iterable[Cell], picture: Picture, maps: Maps | None) -> dict[Cell, Card]:
    """Reads each image and its maps once, however many of its classes are shown."""
    by_row = collections.defaultdict(set)
    for cell in cells:
        by_row[cell.row].add(cell)
    count = sum(map(len, by_row.values()))
    side = int(np.clip(np.sqrt(_PAGE_PIXELS / max(count, 1)), *_SIDES))
    rows, cards = sorted(by_row), {}
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        heats = maps(batch) if maps else [None] * len(batch)
        for row, heat in zip(batch, heats, strict=True):
            small = picture(row).convert("RGB")
            small.thumbnail((side, side))
            plain = _data_url(small)
            for cell in by_row[row]:
                glow = None if heat is None else _data_url(overlay(small, heat[..., cell.column]))
                cards[cell] = Card(plain, glow)
    return cards


def _data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=75, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
