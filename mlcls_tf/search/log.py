"""What a search has tried. It is saved after each trial, so that a stopped search goes on."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from mlcls_tf.metrics.wording import percent
from mlcls_tf.search.costs import Timing
from mlcls_tf.search.shape import Flags
from tfrecords_tools.base import files

HEADING = f"{'Seconds':>8}{'Images':>8}{'mAP':>6}  Trial"


@dataclasses.dataclass(frozen=True)
class Entry:
    """A candidate, and what became of it.

    Attributes:
        name: That of its move.
        flags: All that it changes in the user's flags.
        timing: Its speeds.
        is_kept: Whether it became the best so far.
        verdict: The reason, in words.
        seconds: The time of its trial.
        images: How many the trial had, or 0 if there was none.
        scores: Its mAP, and then the same on each resample of the images that judged it.
    """

    name: str
    flags: Flags
    timing: Timing
    is_kept: bool = False
    verdict: str = ""
    seconds: float = 0
    images: int = 0
    scores: list[float] = dataclasses.field(default_factory=list)

    @property
    def line(self) -> str:
        """Its row under `HEADING`."""
        images, score = f"{self.images:,}", percent(self.scores[0]) if self.scores else ""
        verdict = f": {self.verdict}" if self.verdict else ""
        return f"{self.seconds:8.0f}{images * bool(self.images):>8}{score:>6}  {self.name}{verdict}"


@dataclasses.dataclass
class Log:
    """The state of one search.

    Attributes:
        identity: Of the command and the data.
        entries: In the order of their trials.
        spent: The seconds that the search has taken, without the start of each command.
        images: The size of the trials on part of the data, once it is settled.
        winner: The flags of the final run, once they are chosen.
    """

    identity: str
    entries: list[Entry] = dataclasses.field(default_factory=list)
    spent: float = 0
    images: int = 0
    winner: Flags | None = None

    @classmethod
    def open(cls, path: Path, identity: str) -> "Log":
        """The saved log, or an empty one if that is missing, damaged or another search's."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            values = json.loads(path.read_bytes())
            if values["identity"] == identity:
                entries = [
                    Entry(**each | {"timing": Timing(**each["timing"])})
                    for each in values["entries"]
                ]
                return cls(**values | {"entries": entries})
        return cls(identity)

    def save(self, path: Path) -> None:
        files.write_text(path, json.dumps(dataclasses.asdict(self)) + "\n")

    @property
    def has_compared(self) -> bool:
        """Whether any choice has rested on scores."""
        return sum(bool(each.scores) for each in self.entries) > 1

    def summary(self) -> list[dict[str, Any]]:
        """The entries, for summary.json."""
        keys = ("name", "flags", "is_kept", "verdict", "seconds", "images")
        return [
            {key: getattr(each, key) for key in keys} | {"map": next(iter(each.scores), None)}
            for each in self.entries
        ]
