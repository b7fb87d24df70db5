"""Time and peak memory of each binary, as the images and the classes grow.

python -m benchmarks.scale
python -m benchmarks.scale --bulk --images=100000,1000000 --classes=20

The images are 32 pixels a side and the trunk is a toy, so that what shows is everything else:
records, the index, the feature cache, masks, thresholds, metrics and output files.
"""

import concurrent.futures
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import measure, write_coco, write_photos
from tfrecords_tools.base import cli

_RECIPE = {"image_size": 32, "head_epochs": 1, "folds": 0, "batch_size": 256}


@dataclasses.dataclass(frozen=True)
class Options:
    images: str = cli.flag("10000,100000", "The numbers of images.")
    classes: str = cli.flag("20,1000", "The numbers of classes.")
    bulk: bool = cli.flag(False, "Time only predict: on new photos, and then on the same again.")
    to: str | None = cli.flag(None, "With --bulk, the --to of predict.", choices=("xmp",))


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Not in this process, whose memory would count towards the peak of each that it starts."""
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def write_toy_preset(folder: Path) -> None:
    import keras_hub

    shapes = {"image_shape": (32, 32, 3), "position_embedding_shape": (32, 32)}
    keras_hub.models.DINOV2Backbone(16, 1, 16, 2, 32, **shapes).save_to_preset(str(folder))


def run_case(work: Path, preset: Path, images: int, classes: int) -> str:
    source = apart(write_coco, work / "source", images, classes, 32, 32)
    records, model = work / "records", work / "model"
    costs = [
        measure("tfrecords_tools.convert", format="coco", source=source, records_dir=records),
        measure(
            "mlcls_tf.train",
            records_dir=records,
            model_dir=model,
            cache_dir=work / "cache",
            trunk=preset,
            **_RECIPE,
        ),
        measure("mlcls_tf.evaluate", model_dir=model, split="train"),
        measure(
            "mlcls_tf.predict", source.parent / "images", model_dir=model, output=work / "tags.csv"
        ),
    ]
    size = sum(path.stat().st_size for path in records.glob("*.tfrecord-*")) / images
    cells = [f"{cost.processor_seconds:.0f} s, {cost.peak_gigabytes:.1f} GB" for cost in costs]
    return f"| {images:,} | {classes:,} | {' | '.join(cells)} | {size:,.0f} |"


def write_tiny_photos(folder: Path, count: int) -> None:
    write_photos(folder, count, 32, 32)  # The paths are not sent back to the parent.


def run_bulk(work: Path, preset: Path, images: int, classes: int, to: str | None) -> str:
    """The rate leaves out the time that the command takes for one photo."""
    model, photos = preset / f"model{classes}", work / "photos"
    if not model.exists():
        source = apart(write_coco, work / "source", max(300, classes), classes, 32, 32)
        places = {"records_dir": work / "records", "cache_dir": work / "cache", "model_dir": model}
        measure("mlcls_tf.train", source=source, trunk=preset, **places, **_RECIPE)
    apart(write_tiny_photos, photos, images)
    flags = {"model_dir": model, "output": work / "tags.csv"} | ({"to": to} if to else {})
    one, first, again = (
        measure("mlcls_tf.predict", each, **flags)
        for each in (photos / "000000.jpg", photos, photos)
    )
    rate = images / (first.processor_seconds - one.processor_seconds)
    cells = [
        f"{each.processor_seconds:.1f} s, {each.peak_gigabytes:.3f} GB" for each in (first, again)
    ]
    return f"| {images:,} | {classes:,} | {rate:,.0f} | {' | '.join(cells)} |"


def main(options: Options) -> None:
    sizes = [map(int, each.split(",")) for each in (options.images, options.classes)]
    columns = ["convert", "train", "evaluate", "predict", "Bytes a record"]
    case: Callable[..., str] = run_case
    if options.bulk:
        columns = ["Photos a second", "First run", "Again"]
        case = functools.partial(run_bulk, to=options.to)
    with tempfile.TemporaryDirectory() as preset:
        apart(write_toy_preset, Path(preset))
        print("Processor time and peak memory.\n")
        print(f"| Images | Classes | {' | '.join(columns)} |")
        print("|---" * (2 + len(columns)) + "|")
        for images, classes in itertools.product(*sizes):
            with tempfile.TemporaryDirectory() as work:
                print(case(Path(work), Path(preset), images, classes), flush=True)


if __name__ == "__main__":
    cli.run(Options, main)
