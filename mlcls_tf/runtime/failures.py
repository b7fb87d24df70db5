"""Turns those of TensorFlow's errors that a user can act on into plain messages."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from mlcls_tf.runtime.cluster import Cluster
from tfrecords_tools.base.errors import UserError

_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


@contextlib.contextmanager
def named_failures(cluster: Cluster, memory_advice: str) -> Iterator[None]:
    """Raises `UserError` for a loader's own error, exhausted memory and a worker that has gone."""
    try:
        yield
    except (tf.errors.OpError, MemoryError) as error:
        # An error raised inside tf.data comes back only as text in TensorFlow's own error.
        if ours := re.search(r"\bUserError: (.+)", str(error)):
            raise UserError(ours[1]) from error
        if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
            raise UserError(f"Out of memory. {memory_advice}") from error
        is_peer = isinstance(error, _PEER_ERRORS) or re.search("(?i)collective", str(error))
        if cluster.workers > 1 and is_peer:
            raise UserError(
                "Another worker has stopped, or cannot be reached: its output says why. Start "
                "every worker again with the same command, and the job resumes."
            ) from error
        raise
