"""Chooses the photos whose labels would teach the most. This needs only NumPy.

The method is uncertainty herding (Bae et al., 2025). Each photo has a need, which is the model's
doubt about it. A labelled photo meets the needs of the photos like it. The next photo is the one
that would meet the most need that is still unmet, so it is doubtful, typical of many others, and
unlike those that were labelled or chosen before.
"""

from collections.abc import Iterator

import numpy as np

from mlcls_tf.active.space import Space

_MOST_CANDIDATES = 2000
MOST_LABELLED = 3000  # Only the last so many labelled photos are compared with.
_REACH = 0.3  # The similarity of two photos falls by a factor of e when their cosine falls by this.


def needs(scores: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """float [N]: how much each photo's label is in doubt, with rare classes counting for more.

    Args:
        scores: [N, C], the chance that each class is present.
        positives: [C], how many labelled photos have each class.
    """
    doubt = scores * (1 - scores)
    return doubt @ (1 / (scores.sum(axis=0) + 1) / np.sqrt(positives + 1)) + 1e-12


def ranked(
    vectors: np.ndarray,
    space: Space,
    candidates: np.ndarray,
    need: np.ndarray,
    labelled: np.ndarray,
) -> Iterator[int]:
    """Yields all the candidates, each the best one given those before it.

    Args:
        vectors: [N, D].
        space: Where to compare them.
        candidates: The rows to choose from, in a random order.
        need: The `needs` of the candidates.
        labelled: [M, D], the vectors of the photos that are labelled already.
    """
    # A large pool is taken a sample at a time, which is drawn in proportion to the need.
    luck = np.random.default_rng(0).exponential(size=len(candidates))
    waiting, done = np.argsort(luck / need), list[int]()
    while len(waiting):
        sample, rest = np.split(waiting, [_MOST_CANDIDATES])
        # Each photo of the sample also stands for the need of those that were not drawn.
        weights = np.maximum(need[sample], np.min((need / luck)[sample]) if len(rest) else 0)
        points = _unit(space(vectors[candidates[sample]]))
        before = np.vstack([labelled, vectors[done]])[-MOST_LABELLED:]
        met = _similarity(points, _unit(space(before)))
        steps = len(sample) // 4 if len(rest) else len(sample)
        is_left = np.ones(len(waiting), bool)
        for best in _herd(_similarity(points, points), met.max(axis=1, initial=0), weights, steps):
            is_left[best] = False
            done.append(int(candidates[sample[best]]))
            yield done[-1]
        waiting = waiting[is_left]


def _herd(similarity: np.ndarray, met: np.ndarray, need: np.ndarray, steps: int) -> Iterator[int]:
    """Greedy facility location. A gain can only shrink, so only the highest is worked out anew."""
    need = need.astype(np.float32)
    gains = np.maximum(similarity - met, 0) @ need
    for _ in range(steps):
        best = -1
        while best != (best := int(gains.argmax())):
            gains[best] = np.maximum(similarity[best] - met, 0) @ need
        yield best
        met, gains[best] = np.maximum(met, similarity[best]), -np.inf


def _similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp((first @ second.T - 1) / np.float32(_REACH))


def _unit(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-6)
