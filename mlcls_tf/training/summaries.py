"""What TensorBoard shows."""

import contextlib
import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.pr_curve import summary as pr_curve

from tfrecords_tools.base import files, text
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images.drawing import overlay
from tfrecords_tools.records.states import PRESENT, UNKNOWN

_PROFILED_STEPS = (3, 8)
_PICTURE = (192, 192)


class Log:
    """One TensorBoard run. Without a folder, as on workers other than the chief, it is silent."""

    def __init__(self, folder: Path | None, profile: bool = False) -> None:
        self._folder, self._profile = folder, profile and folder is not None
        self._writer: tf.summary.SummaryWriter | None = None

    def close(self) -> None:
        if self._writer:
            with self._naming_failures():
                self._writer.close()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self._writing():
            for name, value in values.items():
                tf.summary.scalar(name, value, step)

    def hyperparameters(self, values: Mapping[str, Any]) -> None:
        with self._writing():
            hparams.hparams({name: value for name, value in values.items() if value is not None})

    def precision_recall(
        self, classes: Sequence[str], scores: np.ndarray, states: np.ndarray
    ) -> None:
        """A curve for each class that has a positive, from scores and states [N, C]."""
        with self._writing():
            for name, column, truth in zip(classes, scores.T, states.T, strict=True):
                if (truth == PRESENT).any():
                    known = truth != UNKNOWN
                    curve = pr_curve.pb(
                        f"precision_recall/{text.file_name(name)}",
                        truth[known] == PRESENT,
                        column[known],
                        display_name=name,
                        description=f"<pre>{html.escape(name)}</pre>",
                    )
                    tf.summary.experimental.write_raw_pb(curve.SerializeToString(), 0)

    def pictures(
        self, step: int, rows: Sequence[tuple[str, Image.Image, np.ndarray, np.ndarray]]
    ) -> None:
        """For each (class, image, target mask, predicted map), the three side by side."""
        with self._writing():
            for index, (name, picture, *heats) in enumerate(rows):
                square = picture.resize(_PICTURE)
                views = [square, *(overlay(square, heat) for heat in heats)]
                panels = np.hstack([np.asarray(view) for view in views])
                tag = f"image_target_map/{index}_{text.file_name(name)}"
                tf.summary.image(tag, panels[None], step)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Opens the file at the first write, so that a finished stage adds none when it resumes."""
        with self._naming_failures():
            self._writer = self._writer or (
                tf.summary.create_file_writer(str(self._folder))
                if self._folder
                else tf.summary.create_noop_writer()
            )
            # The no-op writer does not displace a default one that the caller may have set.
            with self._writer.as_default(), tf.summary.record_if(self._folder is not None):
                yield

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if self._folder and files.is_disk_full(error):
                raise files.disk_full(self._folder) from error
            cause = error.message.splitlines()[0]
            raise UserError(
                f"Cannot write TensorBoard's logs in {self._folder}: {cause}"
            ) from error

    @contextlib.contextmanager
    def profiling(self) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the number of steps done; it traces a few early ones."""
        with contextlib.ExitStack() as stack:

            def after(steps: int) -> None:
                if self._profile and steps == _PROFILED_STEPS[0]:
                    stack.enter_context(tf.profiler.experimental.Profile(str(self._folder)))
                elif steps == _PROFILED_STEPS[1]:
                    stack.close()

            yield after
