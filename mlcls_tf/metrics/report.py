"""Fills report.html: one page that needs no other file and no network."""

import base64
import io
from collections.abc import Callable
from itertools import compress
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from mlcls_tf.metrics import measures, mistakes
from mlcls_tf.metrics.scored import Scored
from mlcls_tf.metrics.summary import MODEL_NAMES, Verdicts
from tfrecords_tools.images.drawing import overlay
from tfrecords_tools.records.states import PRESENT

_PICTURES = 12  # Of false alarms, and again of misses.
_PICTURE_SIZE = 320, 320
_LABEL_ERRORS = 100
_CURVE_STEPS = 50


def render(
    split: str,
    scored: Scored,
    verdicts: Verdicts,
    summary: dict[str, Any],
    picture: Callable[[int], Image.Image],
    maps: Callable[[list[int]], np.ndarray] | None,
) -> str:
    """The page for `summary`, the content of metrics.json. See `results.write_results`."""
    states, scores = scored.states, verdicts.fair_scores
    classes = [
        {"name": name, **summary["per_class"][name], "curve": _curve_path(*column)}
        for name, column in zip(
            scored.classes, measures.columns(verdicts.scores, states), strict=True
        )
    ]
    suspects = mistakes.likely_label_errors(
        scores, states, [c["ap"] for c in classes], _LABEL_ERRORS
    )
    shown = [
        mistake
        for present in (False, True)
        for mistake in mistakes.most_confident(
            scores, verdicts.labels, states, present=present, limit=_PICTURES
        )
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlcls_tf.metrics", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{100 * value:.1f}"
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template("report.html").render(
        split=split,
        m=summary,
        ids=scored.ids,
        classes=classes,
        cards=_cards(shown, scored, picture, maps),
        suspects=suspects,
        suspect_limit=_LABEL_ERRORS,
        trusted_ap=mistakes.TRUSTED_AP,
        trusted_positives=mistakes.TRUSTED_POSITIVES,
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


def _cards(
    shown: list[mistakes.Mistake],
    scored: Scored,
    picture: Callable[[int], Image.Image],
    maps: Callable[[list[int]], np.ndarray] | None,
) -> list[dict[str, Any]]:
    rows = sorted({mistake.row for mistake in shown})
    heat = dict(zip(rows, maps(rows), strict=True)) if rows and maps else {}
    pictures = {row: _small(picture(row)) for row in rows}
    return [
        {
            "mistake": mistake,
            "picture": _data_url(pictures[mistake.row]),
            "map": _data_url(
                overlay(pictures[mistake.row], heat[mistake.row][..., mistake.column])
                if heat
                else pictures[mistake.row]
            ),
            "labels": list(compress(scored.classes, scored.states[mistake.row] == PRESENT)),
        }
        for mistake in shown
    ]


def _small(picture: Image.Image) -> Image.Image:
    small = picture.convert("RGB")
    small.thumbnail(_PICTURE_SIZE)
    return small


def _data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
