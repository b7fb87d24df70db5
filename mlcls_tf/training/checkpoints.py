"""One stage's checkpoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from mlcls_tf.runtime import arrays
from tfrecords_tools.base.errors import UserError


class Position(NamedTuple):
    """How far a stage has got."""

    step: int = 0
    seconds: float = 0.0


class Checkpoints:
    """Keeps the two newest, so that damage to one costs only the time between them."""

    def __init__(self, folder: Path, lineage: str) -> None:
        """`lineage` names what the stage started from; a checkpoint of another is not resumed."""
        self.folder, self._lineage = folder, lineage

    def exist(self) -> bool:
        """Whether the stage has been saved since it last started afresh."""
        return bool(self._paths(self._lineage))

    def restore(self, variables: Sequence[keras.Variable]) -> Position:
        """Loads the newest whole checkpoint into `variables`, if there is one."""
        for path in reversed(self._paths(self._lineage)):
            try:
                stored = arrays.load(path)
                position = Position(int(stored.pop("step")), float(stored.pop("seconds")))
                values = [stored[str(index)] for index in range(len(stored))]
            except (arrays.DamagedFileError, KeyError):
                print(f"The checkpoint {path} is damaged. Going back to the one before, if any.")
                continue
            if [each.shape for each in values] != [tuple(each.shape) for each in variables]:
                raise UserError(
                    f"The checkpoint {path} is of another model or optimizer, as after a change to "
                    f"or from float16. Pass the --precision that it had, or delete {self.folder}."
                )
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
            return position
        return Position()

    def save(self, values: Sequence[np.ndarray], position: Position) -> None:
        """Writes the values of the variables, then removes all but the checkpoint before."""
        path = self.folder / f"{self._lineage}-{position.step:09d}.npz"
        arrays.save(path, {str(at): value for at, value in enumerate(values)} | position._asdict())
        kept = [each for each in self._paths(self._lineage) if each <= path][-2:]
        for old in set(self._paths("*")) - set(kept):
            old.unlink()

    def _paths(self, lineage: str) -> list[Path]:
        return sorted(self.folder.glob(f"{lineage}-{'[0-9]' * 9}.npz"))
