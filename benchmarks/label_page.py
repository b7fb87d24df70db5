"""How quickly the labelling page answers, in a real browser.

python -m benchmarks.label_page --source=VOCdevkit/VOC2007 --cache_dir=features

The first case has the photos of --source outside its test split, without their labels, and the
default models. It takes a few minutes if --cache_dir holds their features.

The second has --generated photos of 32 pixels, nine in ten of them labelled already, a one-block
trunk and no class names. It shows the cost of everything but the models. Encoding them is most of
its time: expect about ten minutes of processor time for 50,000.

In both, the proposals are confirmed as they are. It needs the dev extra and chromium on PATH.
"""

import contextlib
import csv
import dataclasses
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.scale import apart
from mlcls_tf.jobs.labelling.folder import LabelFolder, Notes
from mlcls_tf.jobs.labelling.options import LabelOptions
from mlcls_tf.jobs.labelling.photos import read_photos
from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError

_CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# Runs the command with the trunk in the first argument, and with no model for the names.
_WITH_TOY_TRUNK = """
import dataclasses, os, pathlib, sys
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.path.join(sys.argv[1], "no_models"))
from mlcls_tf import label
from mlcls_tf.encoders import hub, table
hub.cached_folder = {table.DEFAULT_TRUNK.removeprefix("hf://"): pathlib.Path(sys.argv.pop(1))}.get
kind = table.kind_named(table.DEFAULT_TRUNK)
table.TRUNKS[kind] = dataclasses.replace(table.TRUNKS[kind], image_size=32)
label.run()
"""
# Presses Enter. Gives the seconds until the next photo is painted, until the page says Saved, and,
# if asked to wait for it, until the server has proposals that learnt from this answer.
_ANSWER = """async (waits) => {
  const {call} = await import("/static/server.js");
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const when = async (isDone, pause = frame) => {
    do await pause(); while (!(await isDone()));
    return (performance.now() - began) / 1000;
  };
  const photo = () => document.querySelector(".stage img");
  const [before, began] = [photo(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
  const times = await Promise.all([
    when(() => photo() !== before && photo()?.naturalWidth),
    when(() => document.getElementById("saved").textContent === "Saved"),
  ]);
  const nap = () => new Promise((resolve) => setTimeout(resolve, 100));
  return [...times, waits ? await when(async () => (await call("status")).is_current, nap) : NaN];
}"""


@dataclasses.dataclass(frozen=True)
class Options:
    source: str | None = cli.flag(None, "A labelled source. Without it, only the second case runs.")
    cache_dir: str | None = cli.flag(None, "The feature cache for --source.")
    generated: int = cli.flag(50_000, "The number of photos in the second case, or 0.")
    answers: int = cli.flag(40, "Answers to time, a second apart. Every fourth waits for learning.")


def write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_unlabelled(source: str, work: Path) -> Path:
    """A table of the source's photos, in which every class is unknown."""
    options = LabelOptions(source=source, model_dir=str(work))
    (folder := LabelFolder(work / "read")).work.mkdir(parents=True)
    photos = read_photos(options, folder, Notes())
    rows = [[path, *"?" * len(photos.sheet.classes)] for path in photos.paths]
    return write_table(work / "photos.csv", ["image", *photos.sheet.classes], rows)


def write_generated(count: int, work: Path) -> Path:
    """Writes the toy trunk, and a table of photos whose 20 tags say which cells are bright."""
    import keras_hub

    shapes = {"image_shape": (32, 32, 3), "position_embedding_shape": (32, 32)}
    keras_hub.models.DINOV2Backbone(16, 1, 384, 6, 384, **shapes).save_to_preset(str(work / "toy"))
    rng, rows = np.random.default_rng(0), []
    (work / "photos").mkdir()
    for at in range(count):
        cells, name = rng.integers(0, 256, (8, 8, 3), np.uint8), f"photos/{at:06d}.jpg"
        Image.fromarray(cells).resize((32, 32)).save(work / name)
        rows.append([name, *((cells.flat[:20] > 220).astype(int) if at % 10 else "?" * 20)])
    return write_table(work / "photos.csv", ["image", *(f"tag {at}" for at in range(20))], rows)


@contextlib.contextmanager
def running(command: list[str], log: Path) -> Iterator[tuple[psutil.Process, str]]:
    """Yields the label command's process and its address."""
    with log.open("w") as file:
        process = subprocess.Popen([sys.executable, *command], stdout=file, stderr=file)
    try:
        while not (found := [word for word in log.read_text().split() if "http://" in word]):
            if process.poll() is not None:
                raise UserError(f"The label command ended:\n{log.read_text()}")
            time.sleep(0.05)
        yield psutil.Process(process.pid), found[0]
    finally:
        process.kill()
        process.wait()


def wait_for(page: Page, selector: str) -> None:
    page.wait_for_selector(f"{selector}, #engine .error", timeout=0)
    if page.locator("#engine .error").count():
        raise UserError(page.inner_text("#engine .error"))


def run_case(browser: Browser, command: list[str], work: Path, answers: int) -> str:
    flags = [f"--source={work / 'photos.csv'}", f"--model_dir={work / 'model'}", "--port=0"]
    with browser.new_page(viewport={"width": 1366, "height": 800}) as page:
        began, moments = time.perf_counter(), []
        with running([*command, *flags], work / "log") as (process, address):
            page.goto(address, timeout=0)
            for selector in (".stage img", ".choice .score", "#engine .ready"):
                wait_for(page, selector)
                page.locator(".stage img").evaluate("image => image.decode()")
                moments.append(f"{time.perf_counter() - began:.1f} s")
            times = []
            for at in range(answers):
                time.sleep(1)
                times.append(page.evaluate(_ANSWER, at % 4 == 3))
            photos = page.inner_text("#estimate .figure").split()[-2]
            status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**20
    middle, worst = np.nanmedian(times, axis=0), np.nanmax(times, axis=0)
    quick = [f"{1000 * middle[at]:.0f} ({1000 * worst[at]:.0f}) ms" for at in (0, 1)]
    cells = [photos, *moments, *quick, f"{middle[2]:.1f} ({worst[2]:.1f}) s", f"{peak:.1f} GB"]
    return f"| {' | '.join(cells)} |"


def main(options: Options) -> None:
    if not (chromium := shutil.which("chromium")):
        raise UserError("There is no chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        cases = []
        if options.source:
            (work := Path(folder, "real")).mkdir()
            write_unlabelled(options.source, work)
            cache = [f"--cache_dir={options.cache_dir}"] * bool(options.cache_dir)
            cases.append((["-m", "mlcls_tf.label", *cache], work))
        if options.generated:
            (work := Path(folder, "generated")).mkdir()
            apart(write_generated, options.generated, work)
            toy = ["-c", _WITH_TOY_TRUNK, str(work / "toy"), f"--cache_dir={work / 'cache'}"]
            cases.append((toy, work))
        print("From the command's start; then from an answer, the median and (the slowest).\n")
        print(
            "| Photos | First photo | First proposals | All encoded | Next photo | Saved "
            "| New proposals | Peak memory |\n" + "|---" * 8 + "|"
        )
        with sync_playwright() as playwright:
            flags = _CHROMIUM_FLAGS.split()
            browser = playwright.chromium.launch(executable_path=chromium, args=flags)
            for command, work in cases:
                print(run_case(browser, command, work, options.answers), flush=True)


if __name__ == "__main__":
    cli.run(Options, main)
