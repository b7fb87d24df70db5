"""What `predict` does. TensorFlow is imported only if a photo must be tagged."""

import contextlib
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mlcls_tf.jobs.config import model_path
from mlcls_tf.jobs.photo_arguments import PhotoList
from mlcls_tf.jobs.predict_config import PredictConfig
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.runtime import extras
from mlcls_tf.runtime.progress import progress_bar
from mlcls_tf.serving import ledger as ledgers
from mlcls_tf.serving import outputs
from mlcls_tf.serving.backlog import Backlog
from mlcls_tf.serving.heatmaps import Heatmaps
from mlcls_tf.serving.rows import Row
from mlcls_tf.serving.tools import formats
from mlcls_tf.serving.tools.job import Job
from mlcls_tf.serving.worker import Worker, model_digest
from tfrecords_tools.base import cache, cli, files, written
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.origin import READERS_REVISION


class Predicting:
    """One run of the command. Making it refuses a wrong output before any work is done."""

    def __init__(self, config: PredictConfig, arguments: list[str]) -> None:
        self._config, self._arguments = config, arguments
        self._model_dir = model_path(config.model_dir)
        self._heatmaps_dir = cli.path_of(config.heatmaps) if config.heatmaps else None
        output = cli.path_of(config.output) if config.output else None
        self._tool_paths = formats.paths_of(config.to, output)
        self._table = None if self._tool_paths else output
        self._output = self._tool_paths[0] if self._tool_paths else output
        if self._table:
            outputs.check_name(self._table)
        if self._output and not config.overwrite:
            for path in self._tool_paths or [self._output]:
                written.check(path)

    def run(self) -> int:
        """Returns the number of images, folders and sidecars that had to be left out."""
        config = self._config
        with _naming_database_errors(), self._ledger() as ledger:
            photos = PhotoList(self._arguments, config.files_from, config.part, self._heatmaps_dir)
            count = len(photos)
            new, failures = self._tag(photos, count, ledger)
            # The photos of a folder that could not be searched may be back next time.
            if ledger and not photos.closed_folders:
                others = ledger.forget_gone(photos.names())
                if others and self._output:
                    _say(
                        f"{others:,} images of earlier runs were not named, and are not in the "
                        "output. Their rows stay saved: name them again to have them back."
                    )
        where = f": {self._output}" if self._output else "."
        if new < count:
            _say(f"{count - new:,} images were done in an earlier run, and {new:,} in this one.")
        _say(f"Tagged {count - failures:,} of {count:,} images{where}")
        return failures + photos.closed_folders

    def _tag(self, photos: PhotoList, count: int, ledger: ledgers.Ledger | None) -> tuple[int, int]:
        """Returns how many photos were new, and how many failed."""
        config = self._config
        digest = model_digest(self._model_dir) if ledger or config.ray else None
        point = OperatingPoint(config.threshold, config.top_k, config.min_precision)
        worker = self._worker(point, digest)
        key = ledgers.stamp(digest, point.given(), READERS_REVISION).hex()
        classes = (ledger and ledger.fact(key)) or worker.classes()
        heatmaps = Heatmaps(self._heatmaps_dir) if self._heatmaps_dir else None
        if ledger:
            ledger.note(key, classes)
        backlog, failures = Backlog(photos.names(), classes, key, ledger, heatmaps), 0
        # Rows on the screen show the progress themselves, and a bar would be drawn into them.
        fills_screen = not (self._output or config.to) and sys.stdout.isatty()
        show = backlog.new > 1 and not fills_screen
        with (
            self._writer(photos, classes) as write,
            contextlib.closing(worker.tag(backlog.new_photos())) as fresh,
            progress_bar("predict", backlog.new, "images", show=show) as bar,
        ):
            for name, found in backlog.merged(fresh, bar.update):
                try:
                    if isinstance(found, UserError):
                        raise found
                    write(name, found)
                except UserError as error:
                    bar.write(f"Not tagged: {error}", sys.stderr)
                    failures += 1
            if 0 < failures == count:  # Leaves an earlier output as it is.
                raise UserError(f"No image could be {'tagged' if config.to else 'read'}.")
        if ledger:
            ledger.note("shard", config.part)
        return backlog.new, failures

    def _worker(self, point: OperatingPoint, digest: str | None) -> Worker:
        if not (address := self._config.ray):
            return Worker(self._model_dir, point, digest, self._heatmaps_dir)
        from mlcls_tf.serving import ray_workers  # Arrow is slow to import.

        with extras.needed("ray", by="--ray"):
            ray_workers.import_ray(address)
        return ray_workers.RayWorkers(self._model_dir, point, digest, self._heatmaps_dir, address)

    @contextlib.contextmanager
    def _writer(
        self, photos: PhotoList, classes: Sequence[str]
    ) -> Iterator[Callable[[str, Row], None]]:
        config, to_tool, to_table = self._config, None, None
        with contextlib.ExitStack() as stack:
            if config.to:
                model = self._model_dir.resolve().name
                job = Job(photos, classes, model, self._tool_paths, config.overwrite, _say)
                to_tool = stack.enter_context(formats.WRITERS[config.to](job))
            if self._table or not config.to:
                to_table = stack.enter_context(
                    outputs.table(self._table, classes, config.overwrite)
                )

            def write(name: str, row: Row) -> None:
                if to_tool:
                    to_tool(Path(name), row)
                if to_table:
                    to_table(name, row)

            yield write

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[ledgers.Ledger | None]:
        """Beside the output; else in the user's cache, unless the run writes no file at all."""
        config, output, path = self._config, self._output, None
        if output:
            path = output.with_name(f".{output.name}.resume")
        elif config.to or config.heatmaps:
            job = ledgers.stamp(Path.cwd(), self._arguments, config.files_from, config.part)
            folder = cache.claim(files.user_cache() / "tags" / job.hex())
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                path = folder / "rows.sqlite"
            else:
                _say(f"{folder} cannot be written, so this run cannot be resumed.")
        if not path:
            yield None
            return
        with ledgers.opened(path, str(output or "the tags of these photos")) as ledger:
            index, count = ledger.fact("shard") or config.part
            is_sibling = count == config.part[1] and index != config.part[0]
            if is_sibling and output and output.exists() and not config.overwrite:
                raise UserError(
                    f"{output} holds the rows of --shard={index}/{count}. Give each shard an "
                    "--output of its own, or pass --overwrite."
                )
            yield ledger


def _say(text: str) -> None:
    print(text, file=sys.stderr)


@contextlib.contextmanager
def _naming_database_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot keep the list of photos and their rows: {error}. Check the free space in the "
            "output's folder and in the temporary folder (TMPDIR), and run this again."
        ) from error
