"""Writes a dataset's shards, using every core and a bounded amount of memory."""

import collections
import concurrent.futures
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any, BinaryIO

import tqdm

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.encoding import to_record
from tfrecords_tools.conversion.summary import Tally
from tfrecords_tools.records import keys, manifest, masks, shards
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.vocabulary import Vocabulary

SHARD_BYTES = 128 << 20
_BUFFER_BYTES = 2 << 20
_BATCH = 8  # Images in each task: enough to hide the cost of handing it to a thread.
_MAX_THREADS = 8
_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}

_Encoded = tuple[str, keys.Record, bytes]  # The split, the record and its bytes in a shard.


def write_shards(
    dataset: Dataset, vocabulary: Vocabulary, folder: Path
) -> tuple[dict[str, list[manifest.ShardEntry]], dict[str, Any]]:
    """Writes every image into `folder`, and returns each split's shards and the summary.

    After a problem the remaining images are still checked, so that one error names them all.
    """
    findings = dataset.findings
    tally = Tally(vocabulary.classes, findings)
    writers: dict[str, _SplitWriter] = {}
    total = len(dataset.images) if isinstance(dataset.images, Sized) else None
    progress = tqdm.tqdm(desc="Converting", total=total, unit=" images", disable=None, leave=False)
    images = dataset.images
    if findings.problems:  # The reader has already reported the missing files.
        images = (each for each in images if not _is_missing(each))
    with progress, contextlib.ExitStack() as open_files:
        for batch, found in _encode_all(images, vocabulary):
            findings.problems += found.problems
            for kind, places in found.repairs.items():
                findings.repairs[kind] += places
            for split, record, framed in batch:
                tally.add(split, record)
                if split not in writers:
                    writers[split] = _SplitWriter(folder, split)
                    open_files.callback(writers[split].close)
                if not findings.problems:
                    writers[split].write(framed)
            progress.update(len(batch))
    findings.raise_problems()
    if not writers:
        raise UserError("The source has no labelled images. Check --source and --format.")
    if not vocabulary.classes:
        raise UserError("The source has images, but names no class. Check --source and --format.")
    order = sorted(writers, key=lambda split: (_SPLIT_ORDER.get(split, 3), split))
    summary = tally.summary()
    summary["splits"] = {split: summary["splits"][split] for split in order}
    return {split: writers[split].finish() for split in order}, summary


class _SplitWriter:
    """Fills shards in turn. Their names include the number of shards, so `finish` names them."""

    def __init__(self, folder: Path, split: str) -> None:
        self._folder, self._split = folder, split
        self._lengths: list[int] = []
        self._file: BinaryIO | None = None

    def write(self, framed: bytes) -> None:
        if self._file is None or self._file.tell() >= SHARD_BYTES:
            self.close()
            self._file = self._path(len(self._lengths)).open("wb", buffering=_BUFFER_BYTES)
            self._lengths.append(0)
        self._file.write(framed)
        self._lengths[-1] += 1

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def finish(self) -> list[manifest.ShardEntry]:
        entries = []
        for index, length in enumerate(self._lengths):
            name = manifest.shard_name(self._split, index, len(self._lengths))
            size = self._path(index).rename(self._folder / name).stat().st_size
            entries.append(manifest.ShardEntry(name, length, size))
        return entries

    def _path(self, index: int) -> Path:
        return self._folder / f"{self._split}.{index}"


def _is_missing(image: AnnotatedImage) -> bool:
    # Unlike Path.exists, this does not raise for a name that is too long.
    return isinstance(image.image, Path) and not os.path.lexists(image.image)


def _encode_all(
    images: Iterable[AnnotatedImage], vocabulary: Vocabulary
) -> Iterator[tuple[list[_Encoded], Findings]]:
    """Yields batches in the source's order.

    It uses threads, because codecs and hashes release the GIL, and because forking is unsafe once
    TensorFlow is loaded.
    """
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    remaining = iter(images)
    pending: collections.deque[concurrent.futures.Future] = collections.deque()
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        while batch := list(itertools.islice(remaining, _BATCH)):
            pending.append(pool.submit(_encode, batch, vocabulary))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _encode(
    images: list[AnnotatedImage], vocabulary: Vocabulary
) -> tuple[list[_Encoded], Findings]:
    encoded, findings = [], Findings()
    for image in images:
        if record := to_record(image, vocabulary, findings):
            class_masks = masks.encode_masks(record.boxes, *record.size)
            serialized = keys.serialize(record, class_masks, vocabulary.classes)
            encoded.append((_split_name(image, findings), record, shards.frame(serialized)))
    return encoded, findings


def _split_name(image: AnnotatedImage, findings: Findings) -> str:
    """A split name that works in a file name, in `train+val` and in tensorflow-datasets."""
    given = canonical_split(image.split)
    name = re.sub(r"[^\w-]", "_", given)[:60]
    if name in ("", "all"):
        name += "_images"
    if name != given:
        findings.repair(f"split {given!r} stored as {name!r}", image.source_id)
    return name
