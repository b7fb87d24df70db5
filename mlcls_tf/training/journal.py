"""What a fit keeps and shows as it goes: checkpoints, TensorBoard's logs and its progress."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.checkpoints import Checkpoints
from mlcls_tf.training.summaries import Log
from tfrecords_tools.base import files


@dataclasses.dataclass(frozen=True)
class Journal:
    """The default keeps nothing and shows nothing.

    Attributes:
        checkpoints: The folder from which a stopped fit resumes.
        logs: The folder of TensorBoard's logs.
        classes: The names to show there.
        progress: Told of the work that is done.
        checkpoint_seconds: The time between checkpoints.
        profile: Whether to trace a few steps of each stage.
        prefix: Goes before the name of each stage, to keep several fits of one run apart.
        watches: Whether to score validation images for the logs during a stage.
    """

    checkpoints: Path | None = None
    logs: Path | None = None
    classes: tuple[str, ...] = ()
    progress: Progress = dataclasses.field(default_factory=Progress)
    checkpoint_seconds: float = 60.0
    profile: bool = False
    prefix: str = ""
    watches: bool = True

    @contextlib.contextmanager
    def stage(self, name: str, lineage: str) -> Iterator[tuple[Checkpoints | None, Log]]:
        """A stage's checkpoints and log. `lineage` names what the stage starts from."""
        name = self.prefix + name
        saved = Checkpoints(self.checkpoints / name, lineage) if self.checkpoints else None
        folder = self.logs / name if self.logs else None
        if folder and not (saved and saved.exist()):
            files.remove(folder)  # Its curves are those of weights that are gone.
        with contextlib.closing(Log(folder, self.profile)) as log:
            yield saved, log
