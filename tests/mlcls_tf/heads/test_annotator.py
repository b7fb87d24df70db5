import itertools

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.data import cached
from mlcls_tf.heads.annotator import Annotator
from mlcls_tf.heads.beam_search import beam_search
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.training import objectives
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.loop import Loop, Schedule
from mlcls_tf.training.optimizers import Optimization


def test_later_labels_cannot_change_an_earlier_step():
    keras.utils.set_random_seed(0)
    annotator = Annotator(6, 4, 8, 0.0, unroll=False)
    embedding = tf.constant([[1.0, -2, 0, 3]])
    _, first = annotator.step_logits(embedding, tf.constant([[2, 0, 1, 3, 6]]))
    _, second = annotator.step_logits(embedding, tf.constant([[2, 0, 5, 6, 6]]))
    np.testing.assert_allclose(first[:3], second[:3], atol=1e-6)
    assert np.abs(first[3] - second[3]).max() > 1e-4
    # Decoding passes the bare prefix, and must see what training saw.
    np.testing.assert_allclose(
        annotator(embedding, tf.constant([[6, 2, 0]]))[0], first[2], atol=1e-6
    )


def table_model(table):
    """Logits [image, last token, length, next token], with the image's number as its embedding."""

    def predict(embeddings, prefixes):
        where = tf.stack([tf.cast(embeddings[:, 0], tf.int32), prefixes[:, -1]], axis=1)
        return tf.gather_nd(table, where)[:, tf.shape(prefixes)[1] - 1]

    return predict


@pytest.mark.parametrize("unroll", [False, True])
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_a_wide_beam_equals_exhaustive_search(unroll, seed, longest):
    classes, images = 4, 3
    table = 2 * np.random.default_rng(seed).normal(size=(images, 5, 5, 5)).astype(np.float32)
    table[:, :, :2, classes] -= 3  # Else stopping at once would nearly always win.
    numbers = tf.range(images, dtype=tf.float32)[:, None]
    labels, peaks = beam_search(table_model(table), numbers, classes, longest, 24, unroll)
    for image, softmax in enumerate(scipy.special.softmax(table, axis=-1)):

        def steps(sequence, softmax=softmax):
            return softmax[[classes, *sequence], range(len(sequence) + 1)]

        sequences = [
            s for n in range(longest + 1) for s in itertools.permutations(range(classes), n)
        ]
        best = max(sequences, key=lambda s: steps(s)[range(len(s) + 1), [*s, classes]].prod())
        assert set(np.flatnonzero(labels[image])) == set(best)
        np.testing.assert_allclose(peaks[image], steps(best).max(axis=0)[:classes], atol=1e-5)


def test_two_beams_find_what_one_misses():
    table = np.full((1, 3, 3, 3), 1 / 3, np.float32)
    table[0, 2, 0] = 0.5, 0.45, 0.05
    table[0, 0, 1] = 0.4, 0.3, 0.3  # After label 0 the best end has 0.15; after label 1, 0.405.
    table[0, 1, 1] = 0.05, 0.05, 0.9
    found = [beam_search(table_model(np.log(table)), tf.zeros([1, 1]), 2, 2, w)[0] for w in (1, 2)]
    assert [each.numpy().tolist() for each in found] == [[[True, False]], [[False, True]]]


def test_it_learns_a_label_that_follows_from_others_and_cannot_be_seen():
    """The embeddings are noise. Label 3 goes with 0 or with 1; 2 comes alone, or with nothing."""
    keras.utils.set_random_seed(0)
    rng, cluster = np.random.default_rng(0), Cluster()
    states = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]])[rng.integers(0, 3, 256)]
    embeddings, rows = rng.normal(size=(256, 4)).astype(np.float32), np.arange(256)
    with cluster.strategy.scope():
        annotator = Annotator(4, 4, 16, 0.0, unroll=False)
    objective = objectives.annotator(annotator, embeddings, cached.label_sequences(states, rows))
    loop = Loop(cluster, objective, Optimization("adamw", 0.03), 0)
    loop.run(Schedule(rows, 20, 32, 0), Journal())

    unseen = rng.normal(size=(3, 4)).astype(np.float32)
    after = tf.nn.softmax(annotator(unseen, tf.constant([[4, 0], [4, 1], [4, 2]]))).numpy()
    assert after[0, 3] > 0.9 and after[1, 3] > 0.9 and after[2, 3] < 0.1
    labels = beam_search(annotator, tf.constant(embeddings), 4, 2)[0].numpy()
    np.testing.assert_array_equal(labels[:, 3], labels[:, 0] | labels[:, 1])
    assert labels[:, 3].any()
