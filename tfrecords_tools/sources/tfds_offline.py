"""tensorflow-datasets with its cloud look-ups off, so that local work opens no connection."""

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True

__all__ = ["tfds"]
