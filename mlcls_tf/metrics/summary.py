"""Gathers every figure of one evaluation: the content of metrics.json."""

import dataclasses
import math
from typing import Any

import numpy as np

from mlcls_tf.metrics import bootstrap, measures
from mlcls_tf.metrics.decision import Decision, cross_fitted
from mlcls_tf.metrics.headline import headline, headline_classes
from mlcls_tf.metrics.pointing import pointing_game
from mlcls_tf.metrics.scored import About, Scored
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

MODEL_NAMES = {"cnn": "CNN", "rnn": "RNN", "cnn_rnn": "CNN-RNN"}


@dataclasses.dataclass(frozen=True, eq=False)
class Verdicts:
    """One output's answers, [N, C] each.

    Attributes:
        scores: As the model ships them. They give the AP figures.
        tags: bool, the labels that the shipped model gives.
        fair_scores: `scores`, but cross-fitted where these images fitted the decision.
        labels: bool, from `fair_scores`. They give the F1 figures.
    """

    scores: np.ndarray
    tags: np.ndarray
    fair_scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls, logits: np.ndarray, states: np.ndarray, decision: Decision, about: About
    ) -> "Verdicts":
        """Applies `decision` to logits [N, C]."""
        scores = decision.scores(logits)
        tags = decision.labels(scores)
        if about.cross_fit and (states != UNKNOWN).any():
            fair = cross_fitted(logits, states, about.chances, about.families, decision.groups)
            return cls(scores, tags, *fair)
        return cls(scores, tags, scores, tags)

    def rows(self, chosen: np.ndarray) -> "Verdicts":
        """The answers for the `chosen` [N] images."""
        return Verdicts(*(values[chosen] for values in vars(self).values()))


def summarise(
    scored: Scored, decisions: dict[str, Decision], output: str, verdicts: Verdicts, about: About
) -> dict[str, Any]:
    """The figures of `output`, whose `verdicts` are given, as plain values; None if undefined."""
    states, families = scored.states, about.families
    figures, by_class = _figures(verdicts, states)
    chosen = headline_classes(states, families, about.role)
    leading = headline(verdicts.scores, verdicts.labels, states, families, chosen)
    by_class |= {
        "threshold": decisions[output].thresholds,
        "negatives": (states == ABSENT).sum(0),
        "tagged": verdicts.tags.sum(0),
        "in_headline": chosen,
    }
    table = measures.reliability(verdicts.fair_scores, states)
    at_half = measures.label_figures(measures.count(verdicts.fair_scores >= 0.5, states))
    summary = {
        "subject": about.subject,
        "role": about.role,
        "images": len(states),
        "distinct_images": len(states if families is None else np.unique(families)),
        "shared_images": 0 if about.shared is None else about.shared.sum(),
        "labelled": bool((states != UNKNOWN).any()),
        "classes": len(scored.classes),
        "classes_averaged": (states == PRESENT).any(0).sum(),
        "output": output,
        "cross_fitted": about.cross_fit,
        "note": about.note,
        "caveat": about.caveat,
        "doubts": None,
        **figures,
        "macro_f1_at_half": at_half["macro_f1"],
        "calibration_error": measures.calibration_error(table),
        "calibration_error_above_tenth": measures.calibration_error(table[:, 1:]),
        "intervals": leading["intervals"]
        if leading and chosen.all()
        else bootstrap.intervals(verdicts.scores, verdicts.labels, states, figures, families),
        "headline": leading,
    }
    if about.shared is not None and about.shared.any():
        summary["without_shared"] = _subset(verdicts, states, about, ~about.shared)
    pointing = pointing_game(scored.peaks, scored.boxes, scored.sizes, states)
    if not np.isnan(pointing).all():
        summary["pointing_game"] = measures.class_mean(pointing)
        by_class["pointing_game"] = pointing

    if scored.rnn_labels is not None and scored.rnn_scores is not None:
        models = {output: figures}
        beam = Verdicts(scored.rnn_scores, scored.rnn_labels, scored.rnn_scores, scored.rnn_labels)
        models["rnn"], _ = _figures(beam, states)
        for key in scored.logits.keys() - {output}:
            other = Verdicts.of(scored.logits[key], states, decisions[key], about)
            models[key], _ = _figures(other, states)
        summary["models"] = {key: models[key] for key in MODEL_NAMES if key in models}

    summary["reliability"] = [
        {"cells": int(cells), "mean_score": expected / cells, "share_present": positives / cells}
        for cells, expected, positives in table.T
        if cells
    ]
    summary["per_class"] = {
        name: {key: values[index] for key, values in by_class.items()}
        for index, name in enumerate(scored.classes)
    }
    return _plain(summary)


def _subset(
    verdicts: Verdicts, states: np.ndarray, about: About, rows: np.ndarray
) -> dict[str, Any]:
    """The overall figures and the headline of the images that `rows`, bool [N], chooses."""
    verdicts, states = verdicts.rows(rows), states[rows]
    families = None if about.families is None else about.families[rows]
    chosen = headline_classes(states, families, about.role)
    return {
        "images": len(states),
        **_figures(verdicts, states)[0],
        "headline": headline(verdicts.scores, verdicts.labels, states, families, chosen),
    }


def _figures(verdicts: Verdicts, states: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures that every output has: over all classes, and [C] by class."""
    aps = measures.average_precisions(verdicts.scores, states)
    counts = measures.count(verdicts.labels, states)
    top5 = measures.count(measures.top_labels(verdicts.fair_scores, 5), states)
    overall = {
        **{f"m{name}": measures.class_mean(values) for name, values in aps.items()},
        **measures.label_figures(counts),
        "top5": measures.label_figures(top5),
    }
    sizes = {"positives": counts.positives, "predicted": counts.predicted}
    return overall, sizes | aps | measures.class_figures(counts)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    return None if isinstance(value, float) and math.isnan(value) else value
