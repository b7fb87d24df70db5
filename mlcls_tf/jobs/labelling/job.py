"""The label command: opens the store, starts learning, and serves the page until Ctrl+C."""

import contextlib
import os
import sys
import webbrowser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mlcls_tf.jobs import local_server  # This names the extra to install, if it is missing.
from mlcls_tf.jobs.config import model_path
from mlcls_tf.jobs.labelling.app import app_of
from mlcls_tf.jobs.labelling.coach import Coach, MakeLearner
from mlcls_tf.jobs.labelling.finishing import Command, Finisher, our_command
from mlcls_tf.jobs.labelling.folder import LabelFolder, Notes
from mlcls_tf.jobs.labelling.options import USUAL_PORT, LabelOptions
from mlcls_tf.jobs.labelling.photos import read_photos
from mlcls_tf.jobs.labelling.session import Session
from mlcls_tf.jobs.labelling.sheet import states_of
from mlcls_tf.jobs.labelling.store import Store
from mlcls_tf.metrics.wording import counted
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import UNKNOWN

if TYPE_CHECKING:
    from mlcls_tf.active.learner import Learner


def label(options: LabelOptions) -> None:
    """Serves the page. Only a binary may call this, as it sets the process up for TensorFlow."""

    def make_learner(photos: Sequence[Path], classes: Mapping[str, str]) -> "Learner":
        quiet.import_tensorflow()
        from mlcls_tf.active.learner import Learner

        return Learner(photos, classes, options.cache_path)

    with (
        opened(options, make_learner) as session,
        local_server.listen(options.port, USUAL_PORT) as listener,
    ):
        address, labels = local_server.address_of(listener), session.store.folder.labels
        print(_describe(session.store), f"Labels: {labels}", sep="\n")
        print(f"Open {address} to label. Ctrl+C stops, and the same command goes on.", flush=True)
        if sys.stdout.isatty() and _has_desktop():
            webbrowser.open(address)
        session.coach.start()
        with contextlib.suppress(KeyboardInterrupt):
            local_server.server_of(app_of(session)).run([listener])
    print(f"Stopped. The labels are in {labels}.")


@contextlib.contextmanager
def opened(
    options: LabelOptions, make_learner: MakeLearner, command: Command = our_command
) -> Iterator[Session]:
    """A session whose coach has not been started. No other process can label in its folder."""
    folder = LabelFolder(model_path(options.model_dir))
    folder.check_is_ours(cli.path_of(options.source or ""))
    with contextlib.ExitStack() as stack:
        try:  # The model folder's own lock stays free for training.
            stack.enter_context(files.locked(folder.work))
        except UserError as error:
            raise UserError(
                f"Another label command is using {folder.path}. Open its page, or stop it first."
            ) from error
        notes = Notes.read(folder.notes)
        store = Store(folder, read_photos(options, folder, notes), notes)
        coach = Coach(store, make_learner)
        finisher = Finisher(store, coach, options.cache_path.resolve(), command)
        stack.callback(coach.stop, timeout=20)
        stack.callback(finisher.close)
        yield Session(store, coach, finisher)


def _describe(store: Store) -> str:
    rows, source = store.sheet.rows, store.photos.sheet.rows
    lines = [
        f"{counted(len(store.photos.paths), 'photo')}, {counted(len(store.sheet.classes), 'tag')}."
    ]
    if tests := sum(row.split == "test" for row in rows):
        lines.append(f"The test split, {counted(tests, 'photo')}, is kept for the final score.")
    if count := _overruled(store):
        lines.append(f"labels.csv overrules {counted(count, 'label')} of the source.")
    if others := rows[len(source) :]:
        lines.append(
            f"labels.csv also has {counted(len(others), 'row')} for photos outside this source, "
            f"such as {others[0].image}. They are kept, and Finish trains on those that it finds."
        )
    return "\n".join(lines)


def _overruled(store: Store) -> int:
    """How many of the source's labels differ from those in labels.csv."""
    source, sheet, count = store.photos.sheet, store.sheet, 0
    for name, marks in zip(source.classes, source.marks.T, strict=True):
        if (column := sheet.column_of(name)) is not None:
            theirs, ours = states_of(marks), states_of(sheet.marks[: len(marks), column])
            count += ((theirs != UNKNOWN) & (theirs != ours)).sum()
    return int(count)


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
