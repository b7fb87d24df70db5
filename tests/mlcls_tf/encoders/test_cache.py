import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf

from mlcls_tf.data import pixels
from mlcls_tf.encoders import cache as feature_cache
from mlcls_tf.encoders.cache import FeatureCache
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.runtime.progress import Progress
from tests.mlcls_tf.tiny_models import SPECS, build
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records

SPEC = SPECS["light_cnn"]
KEYS = np.array([(row, mirrored) for row in range(5) for mirrored in range(2)])


def test_features_are_computed_once_and_rebuilt_where_damaged(tiny_records, tmp_path, capsys):
    examples = Records(tiny_records).examples("train").subset([0, 1, 2, 3, 4, 0])
    (encoder,), cluster = build([SPEC]).encoders, Cluster()

    def filled():
        cache = FeatureCache(tmp_path, encoder, examples, cluster)
        cache.fill(np.arange(6), True, Progress(show=True))
        return cache

    cache = filled()
    assert (cache.computed, filled().computed) == (10, 0)

    cut, altered, unfinished, *_ = sorted(cache.folder.glob("*/*"))
    cut.write_bytes(cut.read_bytes()[:100])
    altered.write_bytes(b"\xff\xff" + altered.read_bytes()[2:])
    unfinished.rename(unfinished.with_name(f".partial-1-{unfinished.name}"))
    in_progress = unfinished.with_name(".partial-2-anotherjob.0")
    in_progress.touch()
    assert filled().computed == 3

    (message,) = capsys.readouterr().out.splitlines()
    assert message.startswith("2 of the cached features are damaged")
    assert list(tmp_path.rglob(".partial-*")) == [in_progress]
    expected = encoder.trunk(pixels.whole_images(examples, 32, 64)(tf.constant(KEYS))["inputs"])
    np.testing.assert_allclose(cache.load(KEYS), expected, rtol=2e-3, atol=1e-5)

    shutil.rmtree(cache.folder)
    with pytest.raises(UserError, match="removed or cut while in use"), named_failures(cluster, ""):
        tf.function(cache.load)(KEYS)


def test_the_key_follows_the_encoder_and_not_the_head():
    def key(runtime=None, head=(), **changes):
        model = build([dataclasses.replace(SPEC, **changes)], runtime, **dict(head))
        return model.encoders[0].cache_key()

    assert key(head={"dropout": 0.5}) == key(name="another name") == key()
    (other,) = build([SPEC]).encoders
    other.trunk.weights[-1].assign(other.trunk.weights[-1] + 1)
    changes = [{"image_size": 48}, {"input_size": 48}, {"output_stride": 16}, {"mirrored": True}]
    changes.append({"fine_decoding": False})
    keys = {
        key(),
        other.cache_key(),
        key(Runtime("mixed_bfloat16")),
        *(key(**each) for each in changes),
    }
    assert len(keys) == 8


def test_a_full_disk_is_named_and_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        with pytest.raises(UserError, match="disk is full"):
            feature_cache._write(tmp_path / "digest.0", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())
