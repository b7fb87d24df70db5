"""The photos that have labels already, which need not be suggested."""

from pathlib import Path

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.data.photo_files import PhotoFiles
from mlcls_tf.data.seen import Seen
from mlcls_tf.model.folder import StoredModel
from tfrecords_tools.reading import Examples
from tfrecords_tools.records.states import UNKNOWN


def with_labels(examples: Examples) -> Examples:
    """Those that are known to have or lack some class."""
    return examples.subset(np.flatnonzero((examples.states != UNKNOWN).any(axis=1)))


def are_labelled(
    files: PhotoFiles, sets: list[Examples], stored: StoredModel | None, cache_dir: Path
) -> np.ndarray:
    """bool [N]: the files that are in one of the `sets` or taught the model, and their copies."""
    seen = Seen()
    if stored:
        # The model's records may be gone. Its history does not say whose each signature is, so
        # the signatures can be used only if all its images had labels.
        seen, unlabelled = stored.seen, stored.unlabelled
        signatures = None if unlabelled else seen.signatures
        seen = Seen(seen.digests - unlabelled | stored.fitted, signatures=signatures)
    for examples in sets:
        seen = seen.plus(examples, near_copies.signatures(examples, cache_dir))
    return seen.related(files.examples, files.signatures, by_group=False)
