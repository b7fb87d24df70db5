"""What the tests of `predict` share."""

import json
from pathlib import Path

from mlcls_tf.serving.comparison import dead_leaves

CLASSES = ["<b>", "=1+1", "a/b", "image", "café"]
PIXELS = dead_leaves(3, 32)
NAMES = ["photos/a/x.png", "photos/b/x.png", "photos/z.PNG"]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
