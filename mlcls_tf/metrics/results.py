"""Writes an evaluation's files, and words its figures for the terminal."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv
from PIL import Image

from mlcls_tf.metrics import report, voc_results
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.scored import About, Scored
from mlcls_tf.metrics.summary import MODEL_NAMES, Verdicts, summarise
from tfrecords_tools.base import files, text

__all__ = ["About", "Scored", "describe", "write_results"]


def write_results(
    folder: Path,
    scored: Scored,
    decisions: dict[str, Decision],
    output: str,
    *,
    about: About,
    picture: Callable[[int], Image.Image],
    maps: Callable[[list[int]], np.ndarray] | None,
) -> dict[str, Any]:
    """Writes scores.csv, metrics.json and report.html, and returns the content of the second.

    A split of VOC's classes without labels also gets the archive for the VOC2012 server.

    Args:
        folder: Made if need be.
        scored: The split and the model's logits.
        decisions: One for each key of `scored.logits`.
        output: The key that the model ships.
        about: Where these images come from.
        picture: Gives a row's upright image.
        maps: Gives the rows' maps, [len(rows), H, W, C] from 0 to 1. Called at most once.
    """
    cross_fit, note = about.cross_fit, about.note
    verdicts = Verdicts.of(scored.logits[output], scored.states, decisions[output], cross_fit)
    summary = summarise(scored, decisions, output, verdicts, cross_fit=cross_fit, note=note)
    summary |= {"subject": about.subject, "role": about.role, "caveat": about.caveat}
    _write_scores(folder / "scores.csv", scored, verdicts.scores)
    if not summary["labelled"] and set(scored.classes) == voc_results.VOC_CLASSES:
        summary["archive"] = voc_results.ARCHIVE_NAME
        archive = folder / voc_results.ARCHIVE_NAME
        voc_results.write_archive(archive, scored.ids, scored.classes, verdicts.scores)
    files.write_text(folder / "metrics.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")
    page = report.render(folder.name, scored, verdicts, summary, picture, maps)
    files.write_text(folder / "report.html", page)
    return summary


def describe(metrics: dict[str, Any]) -> str:
    """A few lines on what `write_results` returned, in percent."""
    if not metrics["classes_averaged"]:
        lack = "no class is present in them" if metrics["labelled"] else "they have no labels"
        lines = [f"Scored {metrics['images']:,} images. There are no metrics: {lack}."]
        if "archive" in metrics:
            lines.append(f"{metrics['archive']} is ready for the VOC2012 evaluation server.")
        return "\n".join(lines)

    def percent(key: str, figures: dict[str, Any] = metrics) -> str:
        return f"{100 * figures[key]:.1f}"

    lines = [
        f"{metrics['images']:,} images; {metrics['classes_averaged']} of {metrics['classes']} "
        "classes have a positive and are averaged.",
        f"mAP {percent('map')} (11-point {percent('map_voc07')}, VOC2012 {percent('map_voc12')})"
        + (f", pointing game {percent('pointing_game')}" if "pointing_game" in metrics else ""),
        f"F1{', cross-fitted' * metrics['cross_fitted']}: macro {percent('macro_f1')}, "
        f"micro {percent('micro_f1')}, annotation {percent('annotation_f1')} "
        f"(N+ {metrics['n_plus']}); calibration error {metrics['calibration_error']:.3f}",
    ]
    aps = {name: row["ap"] for name, row in metrics["per_class"].items() if row["ap"] is not None}
    if len(aps) > 1:
        weakest = sorted(aps, key=aps.__getitem__)[:5]
        lines.append("Lowest AP: " + ", ".join(f"{name} {percent(name, aps)}" for name in weakest))
    if "models" in metrics:
        row = "{:8}{:>6}{:>10}{:>10}{:>15}{:>5}{}".format
        lines.append(row("", "mAP", "macro F1", "micro F1", "annotation F1", "N+", ""))
        for key, figures in metrics["models"].items():
            cells = [percent(k, figures) for k in ("map", "macro_f1", "micro_f1", "annotation_f1")]
            mark = "  (the model's output)" * (key == metrics["output"])
            lines.append(row(MODEL_NAMES[key], *cells, figures["n_plus"], mark))
    return "\n".join(lines)


def _write_scores(target: Path, scored: Scored, scores: np.ndarray) -> None:
    """Arrow prints the shortest digits that read back exactly, far faster than Python does."""
    header = text.csv_header(["image"], scored.classes)
    options = pyarrow.csv.WriteOptions(include_header=False)
    with files.replacing(target) as scratch:
        with scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(header)
        with scratch.open("ab") as rows:
            for start in range(0, len(scores), 4096):
                ids = [text.csv_cell(image) for image in scored.ids[start : start + 4096]]
                block = pyarrow.table([ids, *scores[start : start + 4096].T.copy()], names=header)
                pyarrow.csv.write_csv(block, rows, options)
