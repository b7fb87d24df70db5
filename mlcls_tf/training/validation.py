"""Trains the final weights, and gets scores that are fit to set thresholds on."""

from collections.abc import Callable

import numpy as np

from mlcls_tf.data.splits import Plan
from mlcls_tf.metrics.decision import cross_fitted
from mlcls_tf.metrics.measures import count, label_figures
from mlcls_tf.model.network import Network
from mlcls_tf.training.stages import Stages


def fit_and_validate(
    stages: Stages, network: Network, plan: Plan, warm_start: Callable[[], None] | None
) -> dict[str, np.ndarray]:
    """Leaves `network` trained, and returns `Scorer.scores` for the plan's validation rows.

    Folds start from new weights even in a warm start, whose own have seen the folds' images.
    """
    above = [
        each for name, each in network.named_weights().items() if not name.startswith("trunk.")
    ]
    first = [weight.numpy() for weight in above]
    parts = []
    for fold, held_out in enumerate(plan.folds, start=1):
        rows = np.setdiff1d(plan.train, held_out)
        stages.adapt(rows)
        stages.fit(rows, fold)
        parts.append(stages.scorer.scores(held_out))
        for weight, value in zip(above, first, strict=True):
            weight.assign(value)
    stages.adapt(plan.train, neck=not warm_start)
    if warm_start:
        warm_start()
    stages.fit(plan.train)
    if not parts:
        return stages.scorer.scores(plan.validation)
    order = np.argsort(np.concatenate(plan.folds))
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def choose_output(logits: dict[str, np.ndarray], states: np.ndarray, fusion: str) -> str:
    """`cnn_rnn` if it is asked for, or has the higher cross-fitted annotation F1; else `cnn`."""
    if "cnn_rnn" not in logits or fusion == "always":
        return list(logits)[-1]
    labels = {name: cross_fitted(values, states)[1] for name, values in logits.items()}
    return max(
        labels, key=lambda name: float(label_figures(count(labels[name], states))["annotation_f1"])
    )
