import concurrent.futures
import hashlib

import numpy as np
import pytest

from mlcls_tf.data import signature, signature_cache
from tfrecords_tools.sources import demo

FILES = [each.image for each in demo.generate({"train": 6}).images]


class Images:
    """As much of `Examples` as the cache uses. It notes which images are read."""

    def __init__(self, *picks):
        self.picks, self.read = picks, []
        self.digests = [hashlib.sha256(FILES[pick]).hexdigest() for pick in picks]

    def image(self, row):
        self.read.append(self.picks[row])
        return FILES[self.picks[row]]


def computed(cache_dir, *picks):
    """Checks the signatures of these images, and returns those that were not in the cache."""
    images = Images(*picks)
    found = signature_cache.signatures(images, cache_dir)
    assert found.dtype == np.uint8
    assert np.array_equal(found, signature.compute(FILES.__getitem__, picks))
    return sorted(images.read)


def test_each_image_is_computed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(signature_cache, "_PER_FILE", 2)
    assert computed(tmp_path, 3, 0, 3, 1) == [0, 1, 3]
    assert computed(tmp_path, 5, 1, 0, 2) == [2, 5]
    assert computed(tmp_path, 2, 3) == []
    assert computed(tmp_path) == []


def test_another_version_has_its_own_cache(tmp_path, monkeypatch):
    computed(tmp_path, 0)
    monkeypatch.setattr(signature, "VERSION", signature.VERSION + 1)
    assert computed(tmp_path, 0) == [0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:1000] + bytes([data[1000] ^ 1]) + data[1001:],
    ],
)
def test_a_damaged_file_is_made_again(tmp_path, damage):
    computed(tmp_path, 0, 1)
    (path,) = tmp_path.rglob("*.npz")
    path.write_bytes(damage(path.read_bytes()))
    assert computed(tmp_path, 0, 1) == [0, 1]
    assert computed(tmp_path, 0, 1) == []


def test_an_interrupted_job_keeps_its_finished_files(tmp_path, monkeypatch):
    monkeypatch.setattr(signature_cache, "_PER_FILE", 2)
    images = Images(0, 1, 2, 3)
    images.picks = (0, 1, 2)
    with pytest.raises(IndexError):
        signature_cache.signatures(images, tmp_path)
    assert computed(tmp_path, 0, 1, 2, 3) == [2, 3]


def test_jobs_share_a_cache(tmp_path):
    jobs = [(0, 1, 2), (2, 3), (3, 4, 0)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda picks: computed(tmp_path, *picks), jobs))
    assert computed(tmp_path, 0, 1, 2, 3, 4) == []
