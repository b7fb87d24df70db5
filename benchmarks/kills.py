"""Kills the main job at random moments, and checks that it loses nothing.

python -m benchmarks.kills --kills=50

A job runs `mlcls_tf.train` from a raw VOC folder through all three stages. It is killed once in
each of several phases, at a seeded random share of the time that the phase took undisturbed, and
restarted with the same command. No kill is spent on the imports, which write nothing.
"""

import collections
import contextlib
import csv
import dataclasses
import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

import numpy as np

from mlcls_tf.runtime import arrays
from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records
from tfrecords_tools.records import manifest
from tfrecords_tools.sources import demo

# In their order, each with a path that the job writes as the phase begins.
PHASES = {
    "conversion": "records/.lock",
    "extraction": "model/splits.csv",
    "head": "model/checkpoints/head",
    "network": "model/checkpoints/network",
    "annotator": "model/checkpoints/annotator",
    "export": "model/logs/validation",
    "evaluation": "model/eval",
}
STAGES = ("head", "network", "annotator")
TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Options:
    kills: int = cli.flag(50, "How many times to send SIGKILL.")
    seed: int = cli.flag(0, "Seeds the moments.")


class Job(subprocess.Popen):
    """The binary, with the time at which it began each phase."""

    def __init__(self, flags: list[str], folder: Path) -> None:
        paths = [f"--{name}_dir={folder / name}" for name in ("records", "cache", "model")]
        command = [sys.executable, "-m", "mlcls_tf.train", *flags, *paths]
        self._log, self._folder = tempfile.TemporaryFile(), folder  # noqa: SIM115
        self._before = self._stamps()
        super().__init__(command, stdout=self._log, stderr=subprocess.STDOUT)
        self.began: dict[str, float] = {}
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()

    def _stamps(self) -> dict[str, int]:
        stamps = {}
        for phase, mark in PHASES.items():
            with contextlib.suppress(OSError):
                stamps[phase] = (self._folder / mark).stat().st_mtime_ns
        return stamps

    def _watch(self) -> None:
        while self.poll() is None:
            for phase, stamp in self._stamps().items():
                if stamp != self._before.get(phase):
                    self.began.setdefault(phase, time.monotonic())
            time.sleep(0.005)
        self.ended = time.monotonic()

    def has_reached(self, phase: str) -> bool:
        """Whether it has ended, or begun `phase` or a later one: finished phases are skipped."""
        later = list(PHASES)[list(PHASES).index(phase) :]
        return self.poll() is not None or any(each in self.began for each in later)

    def finish(self) -> bool:
        """Waits, and says whether the job ran to its end rather than being killed."""
        status = self.wait()
        self._watcher.join()
        self._log.seek(0)
        require(status in (0, -9), f"the job failed:\n{self._log.read().decode()}")
        return status == 0


def require(holds: object, problem: str) -> None:
    if not holds:
        raise UserError(problem)


def write_source(folder: Path) -> None:
    """The demo's pictures as a VOC folder."""
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for image in demo.generate({"train": 48, "val": 24, "test": 24}).images:
        assert isinstance(image.image, bytes)
        (folder / f"JPEGImages/{image.source_id}.jpg").write_bytes(image.image)
        objects = ""
        for box in image.boxes:
            corners = "".join(
                f"<{key}>{getattr(box, key) * demo.SIZE:.0f}</{key}>"
                for key in ("xmin", "ymin", "xmax", "ymax")
            )
            objects += f"<object><name>{box.label}</name><bndbox>{corners}</bndbox></object>"
        xml = f"<annotation>{objects}</annotation>"
        (folder / f"Annotations/{image.source_id}.xml").write_text(xml)
        with (folder / f"ImageSets/Main/{image.split}.txt").open("a") as file:
            print(image.source_id, file=file)


def job_flags(root: Path) -> list[str]:
    """A warm start gives the head stage a trained trunk with no download and no slow import."""
    write_source(root / "source")
    flags = ["--trunk=light_cnn", "--image_size=32", "--batch_size=7", "--format=voc"]
    flags.append(f"--source={root / 'source'}")
    Job([*flags, "--epochs=2"], root / "parent").finish()
    stages = "--head_epochs=8 --epochs=4 --annotator_epochs=8 --annotator_width=8 --fusion=always"
    return [*flags, *stages.split(), "--checkpoint_seconds=0", f"--init_from={root}/parent/model"]


def kill(job: Job, folder: Path, phase: str, delay: float, in_write: bool) -> str | None:
    """Returns where the kill landed, or None if the job ended first."""

    def is_writing() -> bool:
        return any(folder.glob(f"model/checkpoints/*/{files.PARTIAL}*.npz"))

    while not job.has_reached(phase):
        time.sleep(0.001)
    time.sleep(delay)
    while in_write and not is_writing() and not job.has_reached("export"):
        time.sleep(0.001)
    job.kill()
    if job.finish():
        return None
    return ["start-up", *job.began][-1] + ", in a checkpoint write" * is_writing()


def read_scores(path: Path) -> np.ndarray:
    with path.open(encoding="utf-8") as file:
        return np.array([row[1:] for row in list(csv.reader(file))[1:]], float)


def check_readable(folder: Path, reference: Path) -> None:
    """Every file is whole, or plainly unfinished: it has a scratch name, or no manifest."""
    if manifest.is_finished(folder / "records"):
        ours, theirs = (Records(each / "records") for each in (folder, reference))
        same = [each.examples("train+val+test").fingerprint() for each in (ours, theirs)]
        require(same[0] == same[1], "the records differ")
    for path in [*folder.glob("model/**/*"), *folder.glob("cache/**/*")]:
        relative = path.relative_to(folder)
        if any(part.startswith(".") for part in relative.parts):
            continue
        if path.suffix == ".npz":
            arrays.load(path)
        elif path.suffix == ".safetensors":
            arrays.load_weights(path)
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".0":
            data = path.read_bytes()
            require(zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:], f"{path} is cut")
        elif path.suffix == ".html":
            require(path.read_bytes().rstrip().endswith(b"</html>"), f"{path} is cut")
        elif path.name == "scores.csv":
            require(score_gap(folder, reference) <= TOLERANCE, f"{path} is wrong")
        elif path.name in ("model", "saved_model"):
            names = [{each.name for each in top.rglob("*")} for top in (path, reference / relative)]
            require(names[0] == names[1], f"{path} is not whole")


def score_gap(folder: Path, reference: Path) -> float:
    ours, theirs = (
        read_scores(each / "model/eval/test/scores.csv") for each in (folder, reference)
    )
    return float(np.abs(ours - theirs).max())


def main(options: Options) -> None:
    chance, landed, gaps = random.Random(options.seed), collections.Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        flags, reference, folder = job_flags(root), root / "undisturbed", root / "killed"
        job = Job(flags, reference)
        job.finish()
        moments = [*(job.began[phase] for phase in PHASES), job.ended]
        seconds = dict(zip(PHASES, np.diff(moments), strict=True))

        while (left := options.kills - landed.total()) > 0:
            chosen = chance.sample(list(PHASES), min(left, len(PHASES)))
            for phase in (each for each in PHASES if each in chosen):
                delay, in_write = chance.random() * seconds[phase], chance.random() < 1 / 3
                where = kill(Job(flags, folder), folder, phase, delay, in_write and phase in STAGES)
                check_readable(folder, reference)
                if where:
                    landed[where] += 1
                    print(f"Kill {landed.total()}: {where}", flush=True)
            require(Job(flags, folder).finish(), "the last run was killed by someone else")
            check_readable(folder, reference)
            litter = list(folder.rglob(f"{files.PARTIAL}*"))
            require(not litter, f"left behind: {litter}")
            gaps.append(score_gap(folder, reference))
            shutil.rmtree(folder)

    print(f"\n{landed.total()} kills in {len(gaps)} jobs, none leaving an unreadable file:")
    for where, count in sorted(landed.items()):
        print(f"{count:4}  {where}")
    print(f"The largest difference from an undisturbed job's scores: {max(gaps, default=0):.1e}")


if __name__ == "__main__":
    cli.run(Options, main)
