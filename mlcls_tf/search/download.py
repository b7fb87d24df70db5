"""Gets a candidate's weights within a time, which Hugging Face's client cannot promise."""

import os
import subprocess
import sys

from mlcls_tf.encoders import hub
from tfrecords_tools.base.errors import UserError

_MOST_SECONDS = 3600


def download(repository: str, needed: str, seconds: float) -> None:
    """`hub.hub_folder`, in a process that is ended after `seconds` with a `TimeoutError`."""
    if (folder := hub.cached_folder(repository)) and (folder / needed).exists():
        return
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, repository, needed],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            timeout=min(seconds, _MOST_SECONDS),
        )
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(f"The time ran out while downloading {repository}.") from error
    if done.returncode:
        raise UserError(done.stdout.strip() or f"Cannot download {repository}.")


if __name__ == "__main__":
    try:
        hub.hub_folder(sys.argv[1], None, sys.argv[2])
    except UserError as error:
        print(error)
        sys.exit(1)
