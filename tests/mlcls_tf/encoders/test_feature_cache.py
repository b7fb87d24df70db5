import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf
from mlcls_tf.encoders.feature_cache import FeatureCache
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network

from mlcls_tf.data import pixels
from mlcls_tf.encoders import feature_cache
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records

ARCHITECTURE = Architecture("light_cnn", 32, 6)
KEYS = np.array([(row, view) for row in range(5) for view in range(2)])


@pytest.fixture(scope="module")
def network():
    return Network(ARCHITECTURE, Runtime())


@pytest.fixture(scope="module")
def examples(tiny_records):
    return Records(tiny_records).examples("train").subset([0, 1, 2, 3, 4, 0])


def test_features_are_computed_once_and_rebuilt_where_damaged(network, examples, tmp_path, capsys):
    cache, cluster = FeatureCache(tmp_path, network), Cluster()
    assert cache.fill(examples, 2, cluster, "") == 10
    assert cache.fill(examples, 2, cluster, "") == 0

    cut, altered, unfinished, *_ = sorted(cache.folder.glob("*/*"))
    cut.write_bytes(cut.read_bytes()[:100])
    altered.write_bytes(b"\xff\xff" + altered.read_bytes()[2:])
    unfinished.rename(unfinished.with_name(f".partial-1-{unfinished.name}"))
    in_progress = unfinished.with_name(".partial-2-anotherjob.0")
    in_progress.touch()
    assert cache.fill(examples, 2, cluster, "") == 3

    (message,) = capsys.readouterr().out.splitlines()
    assert message.startswith("2 of the cached features are damaged")
    assert list(tmp_path.rglob(".partial-*")) == [in_progress]
    expected = network.trunk(pixels.whole_images(examples, 32)(tf.constant(KEYS))["inputs"])
    load = cache.loader(examples, 2)
    np.testing.assert_allclose(load(KEYS)["inputs"], expected, rtol=2e-3, atol=1e-5)

    shutil.rmtree(cache.folder)
    with pytest.raises(UserError, match="removed or cut while in use"), named_failures(cluster, ""):
        tf.function(load)(KEYS)


def test_the_key_follows_the_trunk_and_not_the_head(network, tmp_path):
    def like(**changes):
        other = Network(dataclasses.replace(ARCHITECTURE, **changes), Runtime())
        other.trunk.set_weights(network.trunk.get_weights())
        return other

    def folder(of):
        return FeatureCache(tmp_path, of).folder

    other = like(classes=3, dropout=0.5)
    assert folder(other) == folder(network)
    other.trunk.weights[-1].assign(other.trunk.weights[-1] + 1)
    changed = [network, other, like(image_size=48), like(output_stride=8)]
    assert len(set(map(folder, changed))) == 4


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
