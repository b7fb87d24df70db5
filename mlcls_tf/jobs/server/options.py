"""The flags of the serve command."""

import dataclasses
import functools

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.training.recipe import check_ranges
from tfrecords_tools.base.cli import flag
from tfrecords_tools.base.errors import UserError

_start = functools.partial(flag, group="Start here")


@dataclasses.dataclass(frozen=True)
class ServeOptions(OperatingPoint):
    """The model to serve, and where."""

    model_dir: str | None = _start(None, "The folder that train wrote.")
    port: int = _start(8000, "The port to listen on. 0 takes any free one.")
    host: str = _start(
        "127.0.0.1", "The address to listen on. 0.0.0.0 lets other machines in, with no password."
    )

    def __post_init__(self) -> None:
        check_ranges(self, {"port": (0, 65535)})
        if not self.host:  # A socket would take that for every address.
            raise UserError("--host is empty. Give an address, or leave the flag out.")
