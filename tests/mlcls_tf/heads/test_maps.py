import numpy as np
import scipy.special
from mlcls_tf.encoders.presets import Standardise
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network

from mlcls_tf.runtime.precision import Runtime


def test_a_new_head_scores_each_class_at_its_frequency_with_a_dark_map():
    network = Network(Architecture("light_cnn", 32, 3), Runtime())
    network.top.get_layer("classification").adapt(np.array([99, 49, 0]), np.array([0, 50, 99]))
    found = network.scores(np.ones((1, 2, 2, 128), np.float32))
    np.testing.assert_allclose(scipy.special.expit(found["cnn"]), [[0.995, 0.495, 0.005]], 1e-4)
    assert scipy.special.expit(found["evidence"]).max() < 0.05


def test_standardising_removes_what_images_share_and_spares_a_dead_channel():
    features = np.float32([[98, -7, 5], [102, -3, 5]])
    layer = Standardise()
    layer.build(features.shape)
    layer.adapt(features.mean(0), (features**2).mean(0))
    np.testing.assert_allclose(layer(features), [[-1, -1, 0], [1, 1, 0]], atol=0.01)
    assert layer(np.float32([[100, -5, 5.1]]))[0, 2] < 1
