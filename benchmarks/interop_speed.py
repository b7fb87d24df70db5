"""Processor seconds of `compare`'s statistics and of each `predict --to` writer, without a model.

python -m benchmarks.interop_speed [PHOTOS ...]
"""

import io
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.compare_simulation import simulate
from mlcls_tf.metrics import paired, paired_report
from mlcls_tf.metrics.decision import cross_fitted
from mlcls_tf.serving.tools import formats
from mlcls_tf.serving.tools.job import Job

CLASSES = [f"class {at}" for at in range(20)]


def timed(name, function, *arguments):
    began = time.process_time()
    function(*arguments)
    print(f"  {name}: {time.process_time() - began:.2f}", flush=True)


def compare(old, new, states, families, folder):
    for each in (old, new):
        cross_fitted(each.logits, states, None, families)
    paired.compare(old, new, states, families)
    ids = [f"{row}.jpg" for row in range(len(states))]
    paired_report.write_flips(folder / "flips.csv", ids, CLASSES, states, old, new)


def write(to, photos, answers, folder):
    paths = [folder / path for path in formats.paths_of(to, None)]
    with formats.WRITERS[to](Job(photos, CLASSES, "model", paths, False, len)) as add:
        for photo, scores in zip(photos, answers.scores.tolist(), strict=True):
            found = dict(zip(CLASSES, scores, strict=True))
            labels = [name for name in CLASSES if found[name] > 0.5]
            add(photo, types.SimpleNamespace(labels=labels, scores=found))


def main(count, folder):
    print(f"{count:,} photos in one folder, {len(CLASSES)} classes")
    old, new, *truth = simulate(np.random.default_rng(0), count, len(CLASSES), 0.3, 1, 2.5)
    timed("compare", compare, old, new, *truth, folder)
    photos, jpeg = [folder / f"{row}.jpg" for row in range(count)], io.BytesIO()
    Image.new("RGB", (64, 48)).save(jpeg, "JPEG")
    for photo in photos:
        photo.write_bytes(jpeg.getvalue())
    for to in formats.WRITERS:
        timed(to, write, to, photos, old, folder)
    timed("xmp again, with other tags", write, "xmp", photos, new, folder)


if __name__ == "__main__":
    for photos in list(map(int, sys.argv[1:])) or [5000, 50_000]:
        with tempfile.TemporaryDirectory() as scratch:
            main(photos, Path(scratch))
