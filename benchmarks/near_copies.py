"""How many near copies are found, what else is linked, and how the time grows.

python -m benchmarks.near_copies --photos=VOCdevkit/VOC2007/JPEGImages --sets=blood,circuits
"""

import dataclasses
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import copy_kinds
from mlcls_tf.data import near_copies, signature
from tfrecords_tools.base import cli
from tfrecords_tools.sources import demo


@dataclasses.dataclass(frozen=True)
class Options:
    photos: str = cli.flag("", "A folder of ordinary photos.")
    copies: int = cli.flag(300, "How many of the photos to make copies of.")
    sets: str = cli.flag("", "Folders of look-alike images, separated by commas.")
    sizes: str = cli.flag("5000,50000,200000", "The numbers of signatures to time the search on.")
    frames: str = cli.flag("1000,4000", "The lengths of the videos to time it on.")


def images_in(folder: str) -> list[Path]:
    return sorted(
        each for each in Path(folder).rglob("*") if each.suffix in (".jpg", ".png", ".tif")
    )


def search(*parts: np.ndarray) -> tuple[np.ndarray, float]:
    """The families of all these signatures, and the processor seconds that finding them took."""
    signatures = np.concatenate(parts)
    start = time.process_time()
    found = near_copies.families(signatures, [""] * len(signatures), [""] * len(signatures))
    return found, time.process_time() - start


def table(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def report_set(name: str, files: list) -> np.ndarray:
    """Prints a row on what is linked among these paths or encoded images; returns signatures."""
    start = time.process_time()
    signatures = signature.compute(bytes if name == "demo" else Path.read_bytes, files)
    describing = time.process_time() - start
    found, searching = search(signatures)
    sizes = np.bincount(found)
    times = " + ".join(f"{1000 * each / len(files):.2f}" for each in (describing, searching))
    print(f"| {name} | {len(files):,} | {sizes[sizes > 1].sum()} | {sizes.max()} | {times} |")
    return signatures


def copies_of_kind(kind: str, paths: list[Path]) -> np.ndarray:
    def make(row: int) -> bytes:
        photo = Image.open(paths[row]).convert("RGB")
        return copy_kinds.jpeg(copy_kinds.KINDS[kind](photo, np.random.default_rng(row)))

    return signature.compute(make, range(len(paths)))


def synthetic(real: np.ndarray, count: int) -> np.ndarray:
    """Signatures of no image: every two bytes come from the same place in a random real one."""
    random = np.random.default_rng(0)
    columns = [random.choice(column, count) for column in real.view(np.uint16).T]
    made = np.stack(columns, axis=1).view(np.uint8)
    made.view(signature.LAYOUT)["size"] = real.view(signature.LAYOUT)["size"][0]
    return made


def video(scene: Path, subject: Path, frames: int) -> np.ndarray:
    """The signatures of a shaky pan across one photo, while another circles in front of it."""
    background = Image.open(scene).convert("RGB").resize((480, 360))
    moving = Image.open(subject).convert("RGB").resize((90, 90))

    def frame(index: int) -> bytes:
        shake = np.random.default_rng(index).uniform(0, 8, 2)
        left, top = (shake + np.array([230, 170]) * index / frames).astype(int).tolist()
        image = background.crop((left, top, left + 240, top + 180))
        image.paste(moving, (int(75 + 70 * np.cos(index / 40)), int(45 + 40 * np.sin(index / 27))))
        return copy_kinds.jpeg(image)

    return signature.compute(frame, range(frames))


def main(options: Options) -> None:
    table("Set", "Images", "Linked", "Largest family", "ms an image: signature + search")
    paths = images_in(options.photos)
    photos = report_set("photos", paths)
    report_set("demo", [each.image for each in demo.generate().images])
    for folder in filter(None, options.sets.split(",")):
        report_set(Path(folder).name, images_in(folder))

    count = options.copies
    originals = photos[-count:]
    table("Copy", "In its original's family", "Found by `copies_of`")
    made = {kind: copies_of_kind(kind, paths[-count:]) for kind in copy_kinds.KINDS}
    for kind, copies in made.items():
        found, _ = search(copies, photos)
        recalls = found[:count] == found[-count:], near_copies.copies_of(copies, photos)
        print(f"| {kind} | {recalls[0].mean():.1%} | {recalls[1].mean():.1%} |")

    table("Signatures", "Processor time", "Peak memory", "70% crops found")
    for size in map(int, options.sizes.split(",")):
        filler = synthetic(photos, size - 2 * count)
        tracemalloc.start()
        found, seconds = search(made["Cropped to 70%"], filler, originals)
        gigabytes = tracemalloc.get_traced_memory()[1] / 1e9
        tracemalloc.stop()
        recall = (found[:count] == found[-count:]).mean()
        print(f"| {size:,} | {seconds:.1f} s | {gigabytes:.2f} GB | {recall:.1%} |")

    table("Frames of one video, beside the photos", "Processor time", "In its largest family")
    for frames in map(int, options.frames.split(",")):
        found, seconds = search(video(paths[0], paths[1], frames), photos)
        print(f"| {frames:,} | {seconds:.1f} s | {np.bincount(found[:frames]).max():,} |")


if __name__ == "__main__":
    cli.run(Options, main)
