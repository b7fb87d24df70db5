"""What `train` makes of few, incomplete and no labels, with its defaults and without boxes.

    python -m benchmarks.few_labels --voc=VOCdevkit/VOC2007 --work_dir=runs/few_labels

Each row trains on labels cut from VOC2007, and is scored on the complete labels of --split. With
`val` it trains on `train`, and with `test` on both of those. The same command resumes. The row of
doubts needs the `peer` extra.
"""

import argparse
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import measure
from benchmarks.label_sets import EIGHT_TAGS, Photos, read_table
from mlcls_tf.metrics.measures import count, label_figures, mean_ap
from tfrecords_tools.base import files
from tfrecords_tools.records.states import ABSENT, UNKNOWN

BEFORE = ("--nonames", "--missing_labels=absent")
CAVEAT = (
    "SigLIP2, which reads the class names, was pretrained on far more photos than the published "
    "methods were, and those may include VOC's."
)


@dataclasses.dataclass(frozen=True)
class Row:
    """One training.

    Attributes:
        name: Its folder, and what --only matches.
        given: The training photos, with the labels that `train` gets.
        scored: The photos that judge the model.
        is_labelled: If not, `train` gets the photos and the class names alone.
        flags: Any that depart from the defaults.
        complete: `given` with all its labels, where the doubts are to be judged too.
    """

    name: str
    given: Photos
    scored: Photos
    is_labelled: bool = True
    flags: tuple[str, ...] = ()
    complete: Photos | None = None


def voc_rows(folder: Path, split: str) -> Iterator[Row]:
    pool = Photos.of_voc(folder, "trainval" if split == "test" else "train")
    scored = Photos.of_voc(folder, split)
    yield Row("unlabelled_20", pool.draw(20), scored, is_labelled=False)
    yield Row("unlabelled_all", pool, scored, is_labelled=False)
    for seed in range(3):
        yield Row(f"labelled_100_draw{seed}", pool.draw(100, seed), scored)
    yield Row("all_complete", pool, scored)
    yield Row("all_one_tag", pool.with_one_tag(), scored)
    some = pool.draw(800)
    yield Row("800_complete", some, scored)
    yield Row("800_dropped", some.with_tags_dropped(0.3), scored, complete=some)
    # The first set's photos show just one of the tags. The second's may show more than they get.
    pool, scored = pool.only(EIGHT_TAGS), scored.only(EIGHT_TAGS)
    shown = pool.present.sum(axis=1)
    yield Row("eight_tags_exclusive", pool.where(shown == 1).draw(150), scored)
    yield Row("eight_tags_one_tag", pool.where(shown > 0).draw(150).with_one_tag(), scored)


def domain_rows(folder: Path, split: str) -> Iterator[Row]:
    given, scored = (Photos.of_table(folder / f"{name}.csv") for name in ("train", split))
    yield Row(f"{folder.name}_100", given.draw(100), scored)
    yield Row(f"{folder.name}_100_nonames", given.draw(100), scored, flags=("--nonames",))


def run(row: Row, folder: Path, flags: tuple[str, ...], cache_dir: Path) -> dict[str, float]:
    """Trains and scores. The scored photos are the source's `test`, on which nothing is fitted."""
    model, tables = folder / "model", folder / "tables"
    common = {"model_dir": model, "cache_dir": cache_dir}
    labelled = {"format": "csv", "source": tables, "tag_separator": ";"}
    labelled["records_dir"] = folder / "records"
    row.scored.write_table(tables / "test.csv")
    if row.is_labelled:
        row.given.write_table(tables / "train.csv")
        cost = measure("mlcls_tf.train", *flags, **labelled, **common)
    else:
        row.given.write_folder(folder / "photos")
        source = {"source": folder / "photos", "records_dir": folder / "unlabelled_records"}
        cost = measure("mlcls_tf.train", **source, classes=",".join(row.given.classes), **common)
        measure("mlcls_tf.evaluate", split="test", **labelled, **common)
    files.write_text(folder / "console.txt", cost.output)
    [scores] = {*(model / "eval").iterdir()} - {model / "eval" / "val"}
    figures = _score(scores, row.scored)
    if row.complete:
        figures |= _judge_doubts(model / "eval" / "val", row.given, row.complete)
    return figures | {"gigabytes": cost.peak_gigabytes}


def _scores(folder: Path, photos: Photos) -> np.ndarray:
    """float [N, C], from scores.csv."""
    rows = {Path(row["image"]).stem: row for row in read_table(folder / "scores.csv")}
    return np.array(
        [[rows[Path(path).stem][name] for name in photos.classes] for path in photos.paths], float
    )


def _score(folder: Path, truth: Photos) -> dict[str, float]:
    """Unlike metrics.json here, this ignores the classes that VOC marks as difficult."""
    per_class = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))["per_class"]
    scores = _scores(folder, truth)
    labels = scores >= [per_class[name]["threshold"] for name in truth.classes]
    figures = {
        "map": mean_ap(scores, truth.states),
        "macro_f1": float(label_figures(count(labels, truth.states))["macro_f1"]),
    }
    if (has_none := (truth.states == ABSENT).all(axis=1)).any():
        figures["none_tagged"] = float(labels[has_none].any(axis=1).mean())
    return figures


def _judge_doubts(folder: Path, given: Photos, complete: Photos) -> dict[str, float]:
    """Judges doubts.csv, and cleanlab's ranking of the same out-of-fold scores."""
    from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class

    rows = {Path(path).stem: row for row, path in enumerate(given.paths)}
    ours = [
        rows[Path(doubt["image"]).stem] * len(given.classes) + given.classes.index(doubt["class"])
        for doubt in read_table(folder / "doubts.csv")
    ]
    tags = [np.flatnonzero(row).tolist() for row in given.present]
    quality = get_label_quality_scores_per_class(tags, _scores(folder, given))
    rankings = {"doubts": np.array(ours, int), "cleanlab": np.argsort(quality, None, "stable")}
    figures = {}
    for name, cells in rankings.items():
        figures[name], figures[f"{name}_known"] = right_doubts(cells, given, complete)
    return figures


def right_doubts(cells: np.ndarray, given: Photos, complete: Photos) -> tuple[float, float]:
    """The share of the first K `cells`, flat indices, that are among the K dropped tags.

    The second figure skips the cells that VOC marks as difficult. Those photos do show the class.
    """
    dropped = (complete.present & ~given.present).ravel()
    known, first = cells[complete.states.flat[cells] != UNKNOWN], int(dropped.sum())
    return dropped[cells[:first]].sum() / first, dropped[known[:first]].sum() / first


def table(results: dict[str, dict[str, float]]) -> str:
    """Markdown. The three draws get a mean, and incomplete labels their gap to complete ones."""
    columns = {
        "map": ("mAP", 100, ".1f"),
        "macro_f1": ("Macro F1", 1, ".3f"),
        "none_tagged": ("Photos with no tag that get one", 1, ".1%"),
        "doubts": ("First doubts that are right", 1, ".1%"),
        "cleanlab": ("cleanlab's", 1, ".1%"),
        "doubts_known": ("The same, skipping difficult objects", 1, ".1%"),
        "cleanlab_known": ("cleanlab's", 1, ".1%"),
        "gigabytes": ("Peak GB", 1, ".1f"),
    }
    rows, main = dict(results), ("map", "macro_f1")
    if len(draws := [rows[name] for name in rows if name.startswith("labelled_100")]) > 1:
        rows["labelled_100, mean"] = {key: np.mean([row[key] for row in draws]) for key in main}
    for less, more in (("all_one_tag", "all_complete"), ("800_dropped", "800_complete")):
        if less in rows and more in rows:
            rows[f"{less} minus {more}"] = {key: rows[less][key] - rows[more][key] for key in main}
    lines = [["Training data", *(title for title, _, _ in columns.values())]]
    lines.append(["---"] * len(lines[0]))
    for name, row in rows.items():
        cells = [
            format(row[k] * by, form) if k in row else "" for k, (_, by, form) in columns.items()
        ]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--voc", type=Path, required=True, help="The folder VOC2007.")
    add("--work_dir", type=Path, required=True, help="Holds the sources, models and results.")
    add("--cache_dir", type=Path, help="The feature cache. Default: in --work_dir.")
    add("--split", choices=("val", "test"), default="val", help="The photos to score.")
    add("--only", default="", help="The beginnings of rows' names, with commas between them.")
    add("--before", action="store_true", help=f"Train with {' '.join(BEFORE)}.")
    add(
        "--domains",
        type=Path,
        nargs="*",
        default=[],
        help="Folders with train.csv, val.csv and test.csv, each trained on 100 labelled photos "
        "with and without the class names.",
    )
    options = parser.parse_args()

    rows = list(voc_rows(options.voc.resolve(), options.split))
    for folder in options.domains:
        rows += domain_rows(folder.resolve(), options.split)
    if options.before:  # Without the names, unlabelled photos teach nothing.
        rows = [row for row in rows if row.is_labelled and not row.flags]
    chosen = [row for row in rows if row.name.startswith(tuple(options.only.split(",")))]
    if not chosen:
        parser.error(f"--only matches none of {', '.join(row.name for row in rows)}.")

    cache_dir, results = options.cache_dir or options.work_dir / "features", {}
    for row in chosen:
        folder = options.work_dir / (options.split + "_before" * options.before) / row.name
        if not (result := folder / "result.json").exists():
            figures = run(row, folder, BEFORE if options.before else row.flags, cache_dir)
            files.write_text(result, json.dumps(figures))
        results[row.name] = json.loads(result.read_text(encoding="utf-8"))
        print(row.name, results[row.name], flush=True)
    print(f"\nScored on {options.split}.\n\n{table(results)}")
    if not options.before:
        print(f"\n{CAVEAT}")


if __name__ == "__main__":
    main()
