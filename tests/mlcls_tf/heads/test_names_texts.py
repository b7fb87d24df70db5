"""How names are read, and which texts speak against a class."""

import re
import zlib

import numpy as np
import pytest

from mlcls_tf.heads.names_background import GENERAL
from mlcls_tf.heads.names_texts import spoken, texts_for


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tv_monitor", "tv monitor"),
        ("DiningTable", "dining table"),
        ("cytoplasm_colour=light blue", "cytoplasm colour: light blue"),
        ("iPhone", "iphone"),
        ("Sci-Fi", "sci-fi"),
        ("自行车", "自行车"),
        ("_", "_"),
    ],
)
def test_names_are_read_as_words(name, words):
    assert spoken(name) == words


def embed(texts):
    """A random direction for each caption's last word. `hund` means `dog`."""
    words = [re.findall(r"\w+", text.replace("hund", "dog"))[-1] for text in texts]
    rows = np.array([np.random.default_rng(zlib.crc32(w.encode())).normal(size=256) for w in words])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_a_class_is_no_rival_of_what_it_means_or_is_a_kind_of():
    classes = ["hund", "animal", "car", "class_07"]
    rivals = texts_for(classes, {"class_07": "a red bus"}, embed).rivals
    texts = [f"class {name}" for name in classes] + list(GENERAL)
    dog, animal, car, bus = ({texts[row] for row in np.flatnonzero(~each)} for each in rivals.T)
    assert dog == {"class hund", "dog"}
    assert car == {"class car", "car"}
    assert bus == {"class class_07", "bus"}
    assert {"class hund", "animal", "dog", "spider"} < animal and "class car" not in animal
