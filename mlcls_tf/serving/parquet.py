"""The table of tags as a Parquet file."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlcls_tf.serving.rows import Row, Tags
from tfrecords_tools.base import text

# A group of rows is held in memory until it is written.
GROUP_ROWS, _GROUP_SCORES = 1 << 14, 1 << 23


@contextlib.contextmanager
def writer(path: Path, classes: Sequence[str]) -> Iterator[Callable[[str, Tags], None]]:
    """Yields a function that adds a row: `image`, a list of `labels`, and each class's score."""
    fields = {"image": pa.string(), "labels": pa.list_(pa.string())}
    for name in classes:
        while name in fields:
            name += " (class)"
        fields[name] = pa.float64()
    schema = pa.schema(fields)
    scores = np.empty((len(classes), min(GROUP_ROWS, _GROUP_SCORES // len(classes))))
    images: list[str] = []
    labels: list[list[str]] = []

    def flush() -> None:
        if images:
            file.write_table(pa.table([images, labels, *scores[:, : len(images)]], schema=schema))
        images.clear()
        labels.clear()

    def write(image: str, found: Tags) -> None:
        scores[:, len(images)] = Row.of(found).values
        images.append(text.printable_path(image))
        labels.append(found.labels)
        if len(images) == scores.shape[1]:
            flush()

    with path.open("wb") as sink, pq.ParquetWriter(sink, schema, compression="zstd") as file:
        yield write
        flush()
