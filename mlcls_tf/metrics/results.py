"""Writes an evaluation's files, and words its figures for the terminal."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv

from mlcls_tf.metrics import report, voc_results
from mlcls_tf.metrics.cards import Maps, Picture
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.doubts import Doubts, rank_doubts
from mlcls_tf.metrics.findings import findings
from mlcls_tf.metrics.scored import About, Scored
from mlcls_tf.metrics.summary import MODEL_NAMES, Verdicts, summarise
from mlcls_tf.metrics.wording import counted, percent
from tfrecords_tools.base import files, text
from tfrecords_tools.records.states import PRESENT

__all__ = ["About", "Scored", "benchmark_figures", "describe", "write_results"]


def write_results(
    folder: Path,
    scored: Scored,
    decisions: dict[str, Decision],
    output: str,
    *,
    about: About,
    picture: Picture,
    maps: Maps | None,
) -> dict[str, Any]:
    """Writes scores.csv, metrics.json and report.html, and returns the content of metrics.json.

    Labelled images outside a test also get doubts.csv. Images of VOC's classes without labels
    also get the archive for the VOC2012 server.

    Args:
        folder: Made if need be.
        scored: The images, their labels and the model's logits.
        decisions: One for each key of `scored.logits`.
        output: The key that the model ships.
        about: Where these images come from.
        picture: Gives a row's upright image.
        maps: Gives the maps of a few rows, [len(rows), H, W, C] from 0 to 1. None if there are no
            maps to show.
    """
    verdicts = Verdicts.of(scored.logits[output], scored.states, decisions[output], about)
    if about.judged is None:
        summary = summarise(scored, decisions, output, verdicts, about)
    else:
        fair = ~about.judged
        parts = scored.rows(fair), decisions, output, verdicts.rows(fair), about.rows(fair)
        summary = summarise(*parts)
    _write_scores(folder / "scores.csv", scored, verdicts.scores)
    doubts = None
    if summary["labelled"] and about.role != "test":
        doubts = rank_doubts(verdicts.scores, verdicts.tags, scored.states, about.chances)
        summary["doubts"] = len(doubts.rows)
        _write_doubts(folder / "doubts.csv", scored, verdicts.scores, doubts)
    if not summary["labelled"] and set(scored.classes) == voc_results.VOC_CLASSES:
        summary["archive"] = voc_results.ARCHIVE_NAME
        archive = folder / voc_results.ARCHIVE_NAME
        voc_results.write_archive(archive, scored.ids, scored.classes, verdicts.scores)
    content = json.dumps(summary, indent=2, allow_nan=False)
    files.write_text(folder / "metrics.json", content + "\n")
    page = report.render(folder.name, scored, verdicts, summary, doubts, picture, maps)
    files.write_text(folder / "report.html", page)
    return summary


def describe(metrics: dict[str, Any]) -> str:
    """The console's last lines, in plain words, on what `write_results` returned."""
    subject = text.printable_path(metrics["subject"])
    opening = f"Scored {counted(metrics['images'], 'image')}: {subject}."
    return "\n".join([opening, *findings(metrics)])


def benchmark_figures(metrics: dict[str, Any]) -> str:
    """The figures that papers quote, in percent, over every class that has a positive."""
    if not metrics["classes_averaged"]:
        return "There are no benchmark figures, because no image is labelled with a class."
    shown = {key: percent(value) for key, value in metrics.items() if isinstance(value, float)}
    lines = [
        f"{counted(metrics['images'], 'image')}; {metrics['classes_averaged']} of "
        f"{metrics['classes']} classes have a positive and are averaged.",
        f"mAP {shown['map']} (11-point {shown['map_voc07']}, VOC2012 {shown['map_voc12']})"
        + (f", pointing game {shown['pointing_game']}" if "pointing_game" in shown else ""),
        f"F1{', cross-fitted' * metrics['cross_fitted']}: macro {shown['macro_f1']}, "
        f"micro {shown['micro_f1']}, annotation {shown['annotation_f1']} "
        f"(N+ {metrics['n_plus']}); calibration error {metrics['calibration_error']:.3f}",
    ]
    if "models" in metrics:
        row = "{:8}{:>6}{:>10}{:>10}{:>15}{:>5}{}".format
        lines.append(row("", "mAP", "macro F1", "micro F1", "annotation F1", "N+", ""))
        for key, figures in metrics["models"].items():
            cells = [percent(figures[k]) for k in ("map", "macro_f1", "micro_f1", "annotation_f1")]
            mark = "  (the model's output)" * (key == metrics["output"])
            lines.append(row(MODEL_NAMES[key], *cells, figures["n_plus"], mark))
    return "\n".join(lines)


def _write_doubts(target: Path, scored: Scored, scores: np.ndarray, doubts: Doubts) -> None:
    with (
        files.replacing(target) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["image", "class", "label", "score"])
        for row, column in zip(*doubts, strict=True):
            names = map(text.csv_cell, (scored.ids[row], scored.classes[column]))
            label = "present" if scored.states[row, column] == PRESENT else "absent"
            writer.writerow([*names, label, float(scores[row, column])])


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
