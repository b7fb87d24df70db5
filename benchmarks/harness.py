"""What the benchmarks share: generated inputs, and running a command under a stopwatch."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image


class Cost(NamedTuple):
    """Of one command, from its start to its exit."""

    seconds: float
    processor_seconds: float
    peak_gigabytes: float
    output: str


def measure(module: str, *arguments: object, python: str = sys.executable, **flags: object) -> Cost:
    """Runs `python -m module`."""
    words = [f"--{name}={value}" for name, value in flags.items()] + list(map(str, arguments))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen([python, "-m", module, *words], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{module} {' '.join(words)} failed:\n{errors.read()[-3000:]}")
        return Cost(
            seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, output.read()
        )


def write_photos(folder: Path, count: int, width: int, height: int) -> list[Path]:
    """Distinct JPEGs with detail at every scale, which take about a photo's 3 bits a pixel."""
    rng, bodies = np.random.default_rng(0), []
    for _ in range(min(count, 4)):
        pixels = np.zeros((height, width, 3), np.uint8)
        for shrink, amplitude in ((64, 120), (16, 60), (4, 45), (1, 18)):
            noise = rng.integers(
                0, amplitude, (height // shrink + 1, width // shrink + 1, 3), np.uint8
            )
            pixels += np.asarray(
                Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR)
            )
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
        bodies.append(buffer.getvalue())
    folder.mkdir(parents=True)
    paths = [folder / f"{index:06d}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        # A comment segment makes every file's bytes its own, so that no cache can skip one.
        comment = b"\xff\xfe\x00\x06" + index.to_bytes(4, "big")
        body = bodies[index % len(bodies)]
        path.write_bytes(body[:2] + comment + body[2:])
    return paths


def write_coco(folder: Path, count: int, classes: int, width: int, height: int) -> Path:
    """A source of photos that each have boxes of three random classes."""
    rng, paths = np.random.default_rng(0), write_photos(folder / "images", count, width, height)
    labels = (rng.integers(0, classes, (count, 1)) + np.arange(3) * (classes // 3)) % classes
    boxes = rng.uniform(0.1, 0.5, (count, 3, 4)) * [width, height, width, height]
    content = {
        "images": [{"id": at, "file_name": f"images/{path.name}"} for at, path in enumerate(paths)],
        "categories": [{"id": at, "name": f"class {at}"} for at in range(classes)],
        "annotations": [
            {"image_id": at, "category_id": int(label), "bbox": box.round(1).tolist()}
            for at in range(count)
            for label, box in zip(labels[at], boxes[at], strict=True)
        ],
    }
    (folder / "train.json").write_text(json.dumps(content))
    return folder / "train.json"


def rates(step: Callable[[], object], images: int, repeats: int) -> list[float]:
    """Images a second of a step that takes so many: after a warm-up, a second for each repeat."""
    step()
    found = []
    for _ in range(repeats):
        began, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < 1:
            step()
            calls += 1
        found.append(calls * images / elapsed)
    return found
