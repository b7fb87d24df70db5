"""The figures that lead the console and the report: those that the labels can support."""

from typing import Any

import numpy as np

from mlcls_tf.metrics import bootstrap, measures, support


def headline_classes(states: np.ndarray, families: np.ndarray | None, role: str) -> np.ndarray:
    """bool [C]: the classes to average. None is chosen if not even one can be judged.

    Outside a test, a class with one or two positives is left out: in cross-validation the weights
    that scored them had next to nothing to learn from. In a test such a class is only noisy, and
    it counts as it does in the benchmarks. A class without a negative never counts, because any
    ranking of its images is perfect.
    """
    judged = support.judged(states, families)
    if role == "test" and judged.any():
        return np.minimum(*support.sides(states)) > 0
    return judged


def headline(
    scores: np.ndarray,
    labels: np.ndarray,
    states: np.ndarray,
    families: np.ndarray | None,
    chosen: np.ndarray,
) -> dict[str, Any] | None:
    """The figures and their intervals over the `chosen` [C] classes, if there are any."""
    if not chosen.any():
        return None
    if not chosen.all():
        scores, labels, states = scores[:, chosen], labels[:, chosen], states[:, chosen]
    figures: dict[str, Any] = {
        "classes": chosen.sum(),
        "map": measures.mean_ap(scores, states),
        "map_by_guessing": guessed_ap(*support.sides(states)).mean(),
        **measures.label_figures(measures.count(labels, states)),
    }
    return figures | {"intervals": bootstrap.intervals(scores, labels, states, figures, families)}


def guessed_ap(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """The expected AP [C] of a random ranking. On few images it is well above the frequency."""
    images = positives + negatives
    harmonic = np.cumsum(1 / np.arange(1, images.max() + 1))[images - 1]
    return (positives - 1 + negatives * harmonic / images) / (images - 1)
