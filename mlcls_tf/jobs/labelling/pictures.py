"""Photos and maps in the form that the page draws them."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import logit

from mlcls_tf.jobs.labelling.coach import Advice
from tfrecords_tools.base import text
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding


class Pictures:
    """The source's photos, by their rows.

    Attributes:
        unreadable: The rows that could not be shown. It is replaced, and never changed.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self.unreadable: frozenset[int] = frozenset()

    def jpeg(self, row: int, side: int) -> bytes:
        """The photo as a viewer shows it, with at most `side` pixels each way."""
        try:
            upright = decoding.open_upright(decoding.read_image(self._paths[row]), side)
        except UserError as error:
            if row not in self.unreadable:
                print(f"Left out {text.printable_path(self._paths[row])}: {error}", flush=True)
            self.unreadable |= {row}
            raise
        file = io.BytesIO()
        upright.save(file, "JPEG", quality=90)
        return file.getvalue()


def maps_of(advice: Advice | None, row: int, tags: Sequence[str]) -> list[list[list[int]] | None]:
    """For each tag, where in the photo it is likeliest: [H, W] from 0 to 100, or None if unknown.

    The logits are stretched over that range. The scores would light all of a photo that surely has
    the tag, and none of one that is in doubt.
    """
    if not advice or not advice.proposals.encoded[row]:
        return [None] * len(tags)
    logits = logit(advice.proposals.maps(row).astype(float).clip(1e-12, 1 - 1e-7))
    low, high = np.quantile(logits, [0.4, 0.98], axis=(0, 1))
    levels = np.rint(100 * ((logits - low) / (high - low + 1e-6)).clip(0, 1)).astype(int)
    columns = map(advice.sheet.column_of, tags)
    return [None if column is None else levels[..., column].tolist() for column in columns]
