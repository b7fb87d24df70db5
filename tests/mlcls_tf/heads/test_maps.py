import numpy as np
import scipy.special
import tensorflow as tf

from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.heads import maps
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.necks import Standardise
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.runtime.precision import Runtime


def test_a_new_head_scores_each_class_at_its_frequency_with_a_dark_map():
    head = Head(HeadSpec(3), [Encoder(EncoderSpec("light_cnn", 32), Runtime())])
    head.top.get_layer("classification").adapt(np.array([99, 49, 0]), np.array([0, 50, 99]))
    found = head([np.ones((1, 2, 2, 128), np.float32)])
    np.testing.assert_allclose(scipy.special.expit(found["cnn"]), [[0.995, 0.495, 0.005]], 1e-4)
    assert scipy.special.expit(found["evidence"]).max() < 0.05


def test_standardising_removes_what_images_share_and_spares_a_dead_channel():
    features = np.float32([[98, -7, 5], [102, -3, 5]])
    layer = Standardise()
    layer.build(features.shape)
    layer.adapt(features.mean(0), (features**2).mean(0))
    np.testing.assert_allclose(layer(features), [[-1, -1, 0], [1, 1, 0]], atol=0.01)
    assert layer(np.float32([[100, -5, 5.1]]))[0, 2] < 1


def test_pooling_by_hand_and_on_any_grid():
    evidence = tf.math.log(tf.reshape([1.0, 2, 3, 10], [1, 2, 2, 1]))
    for grid in (evidence, tf.tile(evidence, [1, 3, 3, 1])):
        np.testing.assert_allclose(maps.LogMeanExp()(grid), [[np.log(4)]], rtol=1e-6)


def test_softmax_log_odds_do_not_saturate():
    found = maps.softmax_log_odds(tf.constant([[0, np.log(3)], [40, 0]], tf.float32))
    np.testing.assert_allclose(found, [[-np.log(3), np.log(3)], [40, -40]], rtol=1e-5)
