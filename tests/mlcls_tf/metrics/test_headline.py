import itertools

import numpy as np
import pytest
import sklearn.metrics

from mlcls_tf.metrics.headline import guessed_ap


@pytest.mark.parametrize(("positives", "negatives"), [(1, 1), (1, 5), (3, 4)])
def test_guessing_scores_the_mean_ap_of_every_possible_ranking(positives, negatives):
    ranks = np.arange(positives + negatives)
    aps = [
        sklearn.metrics.average_precision_score(np.isin(ranks, places), ranks)
        for places in itertools.combinations(ranks, positives)
    ]
    assert guessed_ap(np.array([positives]), np.array([negatives])) == pytest.approx([np.mean(aps)])
