"""Times this project and plain PyTorch in turn. Run it on an idle machine.

python -m benchmarks.speed --voc=VOCdevkit/VOC2007 --annotated=runs/corel5k

Prints a Markdown table. A figure is the median of the repeats, with their range. A ratio above 1
is in our favour, and its range runs from the worst pairing of repeats to the best.
"""

import dataclasses
import functools
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import measure, write_coco, write_photos
from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig
from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError

FORMATS = {"onnx": ".onnx", "litert": ".tflite"}
PHOTOS = ((1, 500, 375), (1000, 500, 375), (300, 4000, 3000))


@dataclasses.dataclass(frozen=True)
class Options:
    voc: str | None = cli.flag(None, "The VOC2007 folder.")
    annotated: str | None = cli.flag(None, "A model that ships CNN-RNN, to time its decoding.")
    work_dir: str = cli.flag("runs/speed", "Keeps the recipe's model, which later measures use.")
    recipe: str = cli.flag("voc07_fast", "The flagfile, of a frozen DINOv2 small.")
    only: str = cli.flag(
        "recipe,peer_recipe,convert,pipeline,vgg,predict,eight_bits,decoding,exports,quantized,tools",
        "The measures.",
    )
    repeats: int = cli.flag(3, "How often each is taken.")


def spread(values: list[float]) -> str:
    middle = statistics.median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{middle:.{digits}f}{ends}"


def report(name: str, unit: str, ours: list[float], peer: list[float] | None = None) -> None:
    cells = [name, unit, spread(ours), "", ""]
    if peer:
        ratios = [(b / a if unit == "s" else a / b) for a in ours for b in peer]
        cells[3:] = spread(peer), spread(ratios)
    print(f"| {' | '.join(cells)} |", flush=True)


def result(side: str, *arguments: object) -> Any:
    return json.loads(measure(f"benchmarks.{side}", *arguments).output.splitlines()[-1])


class Measures:
    """Each public method prints the rows of one measure."""

    def __init__(self, options: Options, work: Path) -> None:
        self._voc, self._repeats, self._work = options.voc, options.repeats, work
        self._annotated, self._kept = options.annotated, Path(options.work_dir) / options.recipe
        self._model, self._classes = self._kept / "model", 20
        self._recipe, self._records = options.recipe, self._kept / "records"
        self._flagfile = f"--flagfile={flagfiles.shipped()[options.recipe]}"
        self._config, _ = cli.parse(TrainConfig, [self._flagfile])
        self._size = self._config.image_size

    def _seconds(self, *commands: Callable[[], Any]) -> list[list[float]]:
        turns = [[command().seconds for command in commands] for _ in range(self._repeats)]
        return [list(each) for each in zip(*turns, strict=True)]

    def _tag(self, photos: Path, model: Path) -> Any:
        """With a new output each time, since `predict` would otherwise reuse its saved rows."""
        output = Path(tempfile.mkdtemp(dir=self._work)) / "tags.csv"
        return measure("mlcls_tf.predict", photos, model_dir=model, output=output)

    def _copy(self, model: Path, change: Callable[[dict], object]) -> Path:
        """A copy of a model, with a change to its description."""
        copy = Path(tempfile.mkdtemp(dir=self._work))
        description = shutil.copytree(model / "model", copy / "model") / "model.json"
        change(stored := json.loads(description.read_text()))
        description.write_text(json.dumps(stored))
        return copy

    def convert(self) -> None:
        def convert() -> Any:
            files.remove(self._records)
            return measure(
                "tfrecords_tools.convert", format="voc", source=self._voc, records_dir=self._records
            )

        images = len(list(Path(self._voc).glob("JPEGImages/*")))
        (seconds,) = self._seconds(convert)
        report("`convert`, VOC2007", "images/s", [images / each for each in seconds])

    def pipeline(self) -> None:
        found = result("ours", "pipeline", self._records, 321, self._repeats)
        report("Input pipeline, 321 px, with masks", "images/s/core", found)

    def vgg(self) -> None:
        for size, stride, batch, classes in ((161, 8, 6, 5), (321, 16, 4, 80)):
            source = write_coco(self._work / f"coco{size}", batch, classes, 500, 375)
            records = self._work / f"records{size}"
            measure("tfrecords_tools.convert", format="coco", source=source, records_dir=records)
            ours = result("ours", "vgg", records, size, stride, batch, self._repeats)
            peer = result("peer", "vgg", size, stride, batch, classes, self._repeats)
            name = f"VGG16 training, {size} px, stride {stride}, batch {batch}, {classes} classes"
            report(name, "images/s", ours, peer)

    def predict(self) -> None:
        for count, width, height in PHOTOS:
            folder = self._work / f"photos{count}x{width}"
            write_photos(folder, count, width, height)
            ours = functools.partial(self._tag, folder, self._model)
            peer = functools.partial(
                measure,
                "benchmarks.peer",
                "predict",
                folder,
                self._size,
                self._classes,
                self._work / "peer.csv",
            )
            report(f"`predict`, {count} of {width} x {height}", "s", *self._seconds(ours, peer))

    @functools.cached_property
    def _quantized(self) -> dict[str, Path]:
        paths = {to: self._work / f"quantized{suffix}" for to, suffix in FORMATS.items()}
        for to, path in paths.items():
            cost = measure(
                "mlcls_tf.export", "--quantize", model_dir=self._model, to=to, output=path
            )
            report(f"`export --to={to} --quantize`, with its check", "s", [cost.seconds])
        return paths

    def exports(self) -> None:
        batches = (1, 32)
        peers = result("peer", "eager", self._size, self._classes, self._repeats, *batches)
        for to, path in self._quantized.items():
            found = result("ours", "exported", path, self._size, self._repeats, *batches)
            for batch, ours, peer in zip(batches, found, peers, strict=True):
                report(f"The 8-bit {to} file, batch {batch}", "images/s", ours, peer)

    def quantized(self) -> None:
        for to, path in self._quantized.items():
            score = 100 * result("ours", "exported_map", path, self._size, self._records)
            report(f"Test mAP that the 8-bit {to} file loses", "points", [self._test_map() - score])

    def tools(self) -> None:
        model, preview = {"model_dir": self._model}, self._work / "preview.png"
        commands = {
            "`train --help`": lambda: measure("mlcls_tf.train", "--help"),
            "`preview`": lambda: measure(
                "tfrecords_tools.preview", records_dir=self._records, output=preview
            ),
            "`evaluate` with its report, test split, features cached": lambda: measure(
                "mlcls_tf.evaluate", **model
            ),
            "`export --to=saved_model`": lambda: measure("mlcls_tf.export", **model),
        }
        for name, seconds in zip(commands, self._seconds(*commands.values()), strict=True):
            report(name, "s", seconds)

    def recipe(self) -> None:
        """Raw folder to test score, with nothing cached. Taken once: it is by far the longest."""
        folders = {f"{name}_dir": self._kept / name for name in ("model", "records", "cache")}
        for folder in folders.values():
            files.remove(folder)
        cost = measure("mlcls_tf.train", self._flagfile, source=self._voc, **folders)
        (self._kept / "seconds").write_text(str(cost.seconds))
        name = f"`{self._recipe}.flags`: mAP {self._test_map():.1f}, {cost.peak_gigabytes:.1f} GB"
        report(name, "s", [cost.seconds])

    def peer_recipe(self) -> None:
        ours = [float((self._kept / "seconds").read_text())]
        images = json.loads((self._model / "summary.json").read_text())["train_images"]
        usual = [20 * images / rate for rate in result("peer", "resnet101", self._repeats)]
        report("Against ResNet-101, 448 px, 20 epochs (extrapolated)", "s", ours, usual)
        peer = measure("benchmarks.peer", "recipe", self._voc, self._size, self._config.head_epochs)
        score = 100 * float(peer.output.splitlines()[-1])
        report(f"Against the same recipe: mAP {score:.1f}", "s", ours, [peer.seconds])

    def eight_bits(self) -> None:
        if not self._config.quantize:
            return
        wide = self._copy(
            self._model, lambda stored: stored["encoders"][0]["settings"].pop("quantized")
        )
        folder = write_photos(self._work / "compared", 300, 500, 375)[0].parent
        seconds = self._seconds(
            lambda: self._tag(folder, self._model), lambda: self._tag(folder, wide)
        )
        report("`predict`, 300 photos, against our own without `--quantize`", "s", *seconds)

    def decoding(self) -> None:
        if not self._annotated:
            return
        plain = self._copy(Path(self._annotated), lambda stored: stored.update(output="cnn"))
        folder = write_photos(self._work / "tagged", 1000, 500, 375)[0].parent
        fused, alone = self._seconds(
            lambda: self._tag(folder, Path(self._annotated)),
            lambda: self._tag(folder, plain),
        )
        report("`predict`, 1,000 photos, with the annotator", "s", fused)
        report("The same without it", "s", alone)

    def _test_map(self) -> float:
        return 100 * json.loads((self._model / "eval/test/metrics.json").read_text())["map"]


def main(options: Options) -> None:
    if not options.voc:
        raise UserError("Give --voc.")
    print("| Measure | Unit | Ours | PyTorch | Ratio |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as work:
        measures = Measures(options, Path(work))
        for name in options.only.split(","):
            getattr(measures, name)()


if __name__ == "__main__":
    cli.run(Options, main)
