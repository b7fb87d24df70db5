"""The server's rate with many clients, beside that of predict, and whether any answer is wrong.

python -m benchmarks.serve --model_dir=my_model --photos=photos

Each client sends one photo at a time over a connection that it keeps, from this machine. Predict's
rate is that of a model that is loaded and warm, so neither side counts its start.
"""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import urllib3

import mlcls_tf
from mlcls_tf.jobs.config import model_path
from mlcls_tf.jobs.photo_arguments import find_photos
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli


@dataclasses.dataclass(frozen=True)
class Options:
    model_dir: str | None = cli.flag(None, "The folder that train wrote.")
    photos: str = cli.flag("photos", "A folder of photos. They are repeated if they are too few.")
    requests: int = cli.flag(200, "How many photos each side tags in each repeat.")
    clients: int = cli.flag(16, "How many requests are in flight.")
    repeats: int = cli.flag(3, "How often each side runs, in turns.")


@contextlib.contextmanager
def started(model_dir: Path) -> Iterator[tuple[str, int]]:
    """Yields the address and the process id of a server on loopback."""
    command = [sys.executable, "-m", "mlcls_tf.serve", f"--model_dir={model_dir}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout if "http" in line).split()[-1], process.pid
        finally:
            process.terminate()
            process.communicate()


def post(pool: urllib3.PoolManager, address: str, photo: Path) -> tuple[dict | None, float]:
    """The photo's row, or None after any failure, and the seconds that it took."""
    began, fields = time.perf_counter(), {"images": (photo.name, photo.read_bytes())}
    try:
        response = pool.request("POST", f"{address}predict", fields=fields)
        (row,) = response.json() if response.status == 200 else [None]
    except (urllib3.exceptions.HTTPError, ValueError):
        row = None
    return row if row and row["image"] == photo.name else None, time.perf_counter() - began


def main(options: Options) -> None:
    model_dir = model_path(options.model_dir)
    found = find_photos([options.photos])[0]
    photos = list(itertools.islice(itertools.cycle(found), options.requests))
    pool = urllib3.PoolManager(maxsize=options.clients, retries=False, timeout=60)
    ratios, waits, failures, gap = [], [], 0, 0.0
    with (
        started(model_dir) as (address, pid),
        concurrent.futures.ThreadPoolExecutor(options.clients) as clients,
    ):
        first, *later = (post(pool, address, photo)[1] for photo in photos[:6])
        print(f"Alone, the first request took {first:.3f} s and the next {np.median(later):.3f} s.")
        quiet.import_tensorflow()
        tagger = mlcls_tf.load(model_dir)
        list(tagger.predict_many(photos[: tagger.batch_size + len(photos) % tagger.batch_size]))
        for _ in range(options.repeats):
            began = time.perf_counter()
            expected = [each.scores for each in tagger.predict_many(photos)]
            middle = time.perf_counter()
            answers = list(clients.map(lambda photo: post(pool, address, photo), photos))
            direct, served = len(photos) / np.diff([began, middle, time.perf_counter()])
            print(f"Photos a second: predict {direct:.2f}, serve {served:.2f}.", flush=True)
            ratios.append(served / direct)
            for scores, (row, seconds) in zip(expected, answers, strict=True):
                waits.append(seconds)
                failures += row is None
                if row:
                    gap = max(gap, *(abs(row["scores"][name] - scores[name]) for name in scores))
        print(f"The server holds {psutil.Process(pid).memory_info().rss / 2**30:.2f} GB.")
    print(f"Serve against predict: {statistics.median(ratios):.2f}, the median of the repeats.")
    print("Seconds a request: median {:.3f}, 99% {:.3f}.".format(*np.quantile(waits, [0.5, 0.99])))
    print(f"{failures} of {len(waits):,} requests failed. Scores differ by at most {gap:.1g}.")


if __name__ == "__main__":
    cli.run(Options, main)
