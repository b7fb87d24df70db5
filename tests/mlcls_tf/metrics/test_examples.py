import numpy as np

from mlcls_tf.metrics.examples import extremes, most_confident


def test_the_surest_come_first_with_one_an_image_and_a_few_a_class():
    scores = np.array([[0.99, 0.98], [0.97, 0], [0.96, 0], [0, 0.7], [0.2, 0]])
    assert most_confident(scores, scores > 0.5, limit=4) == [(0, 0), (1, 0), (3, 1)]


def test_only_tagged_images_are_among_the_surest_unless_there_are_none():
    scores = np.array([[0.1, 0.9], [0.2, 0.45], [0.0, 0.6]])
    common, never = extremes(scores, scores > 0.5, np.array([0.5, 0.5]))
    assert common == (1, [(0, 1), (2, 1)], [(1, 1)])
    assert never == (0, [(1, 0)], [(0, 0), (2, 0)])
