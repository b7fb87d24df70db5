"""Fills report.html: one page that needs no other file and no network."""

from itertools import chain, compress
from typing import Any

import jinja2
import numpy as np

from mlcls_tf.metrics import examples, measures, wording
from mlcls_tf.metrics.cards import Cell, Maps, Picture, draw_cards
from mlcls_tf.metrics.doubts import Doubts
from mlcls_tf.metrics.findings import findings
from mlcls_tf.metrics.scored import Scored
from mlcls_tf.metrics.summary import MODEL_NAMES, Verdicts
from tfrecords_tools.base import text
from tfrecords_tools.records.states import ABSENT, PRESENT

_MISTAKES = 12  # Pictures of false alarms, and again of misses.
_DOUBTS = 48
_CURVE_STEPS = 50


def render(
    name: str,
    scored: Scored,
    verdicts: Verdicts,
    summary: dict[str, Any],
    doubts: Doubts | None,
    picture: Picture,
    maps: Maps | None,
) -> str:
    """The page for `summary`, the content of metrics.json. See `results.write_results`."""
    states, scores, tags = scored.states, verdicts.scores, verdicts.tags
    classes = [
        {"name": each, **summary["per_class"][each], "curve": _curve_path(*column)}
        for each, column in zip(scored.classes, measures.columns(scores, states), strict=True)
    ]
    doubted = list(map(Cell, *(each[:_DOUBTS].tolist() for each in doubts))) if doubts else []
    false_alarms, misses, extremes = [], [], []
    if summary["headline"]:
        alarming, missed = tags & (states == ABSENT), ~tags & (states == PRESENT)
        for cell in doubted:
            alarming[cell] = missed[cell] = False
        false_alarms = examples.most_confident(scores, alarming, _MISTAKES)
        misses = examples.most_confident(-scores, missed, _MISTAKES)
    else:
        extremes = examples.extremes(scores, tags, np.array([c["threshold"] for c in classes]))
    shown = chain(doubted, false_alarms, misses, *(e.surest + e.least_sure for e in extremes))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlcls_tf.metrics", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=wording.percent, counted=wording.counted, grouped="{:,}".format
    )
    return environment.get_template("report.html").render(
        name=text.printable_path(name),
        subject=text.printable_path(summary["subject"]),
        m=summary,
        findings=findings(summary),
        ids=scored.ids,
        classes=classes,
        scores=scores,
        tags=tags,
        labels_of=lambda row: list(compress(scored.classes, states[row] == PRESENT)),
        cards=draw_cards(shown, picture, maps),
        has_maps=maps is not None,
        doubted=doubted,
        false_alarms=false_alarms,
        misses=misses,
        extremes=extremes,
        model_names=MODEL_NAMES,
    )


def _curve_path(scores: np.ndarray, states: np.ndarray) -> str:
    """One class's precision-recall steps as an SVG path in a 100 by 100 square."""
    precision, recall, _ = measures.precision_recall(scores, states)
    if not len(recall):
        return ""
    kept = np.unique(np.searchsorted(recall, np.linspace(0, 1, _CURVE_STEPS + 1)))
    steps = "".join(f"V{100 - 100 * precision[i]:.1f}H{100 * recall[i]:.1f}" for i in kept)
    return f"M0 {100 - 100 * precision[0]:.1f}{steps}"
