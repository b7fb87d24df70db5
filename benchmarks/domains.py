"""Compares `train --time_limit` with fine-tuned ResNets that get the same time.

python -m benchmarks.domains SOURCE... --work_dir=runs/domains --limit=600 --split=test

It needs the `peer` extra. Each finished run is kept, so the same command goes on where it stopped,
and prints the table again.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks import domain_sets
from benchmarks.harness import measure
from mlcls_tf.metrics import measures, paired
from mlcls_tf.metrics.wording import percent
from tfrecords_tools.base import files
from tfrecords_tools.records.states import PRESENT

PEERS = {"ResNet-18": "resnet18.a1_in1k", "ResNet-50": "resnet50.a1_in1k"}


def run_ours(data: Path, folder: Path, limit: float, labels: dict) -> dict:
    """From the source, with empty caches. A run that was stopped starts again, to be timed."""
    places = {f"{name}_dir": folder / name for name in ("model", "records", "cache")}
    try:
        cost = measure("mlcls_tf.train", source=data / "source", time_limit=limit, **places)
    except RuntimeError as error:
        if "is too short" not in str(error):
            raise
        return {"refused": str(error).splitlines()[-1]}
    (folder / "console.txt").write_text(cost.output)
    evaluation = folder / "model" / "eval" / "test"
    with (evaluation / "scores.csv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["image"])
    scores = [[row[name] for name in labels["classes"]] for row in rows]
    np.save(folder / "scores.npy", np.array(scores, float))
    files.remove(folder / "cache")
    chosen = cost.output.partition("Chosen: ")[2].splitlines()[0]
    pointing = json.loads((evaluation / "metrics.json").read_bytes()).get("pointing_game")
    facts = {"seconds": cost.seconds, "gigabytes": cost.peak_gigabytes}
    return facts | {"chosen": chosen, "pointing_game": pointing}


def run_peer(data: Path, folder: Path, limit: float, model: str, python: str) -> dict:
    arguments = data, model, limit, folder / "scores.npy"
    cost = measure("benchmarks.resnet_peer", *arguments, python=python)
    found = json.loads(cost.output)
    chosen = f"{found['size']} pixels, {len(found['val_map_by_epoch'])} epochs"
    return found | {"seconds": cost.seconds, "gigabytes": cost.peak_gigabytes, "chosen": chosen}


def attribute_f1(scores: np.ndarray, labels: dict) -> float | None:
    """Where every tag is `key=value`: the mean over keys of the macro F1 of each key's arg max."""
    if not all("=" in name for name in labels["classes"]):
        return None
    keys, figures = np.array([name.partition("=")[0] for name in labels["classes"]]), []
    for columns in keys == np.unique(keys)[:, None]:
        chosen = measures.top_labels(scores[:, columns], 1)
        counts = measures.count(chosen, labels["test_states"][:, columns])
        figures.append(measures.label_figures(counts)["macro_f1"])
    return float(np.mean(figures))


def gain(old: np.ndarray | None, new: np.ndarray | None, labels: dict) -> str:
    """The change in mAP over the classes that can be judged, with its paired 97.5% interval."""
    if old is None or new is None:
        return ""
    states = labels["test_states"]
    answers = (paired.Answers(each, each, states == PRESENT) for each in (old, new))
    found = paired.compare(*answers, states, labels["test_families"]).overall["ap"]
    return (
        f"{100 * (found.new - found.old):+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"
    )


def contest(source: Path, options: argparse.Namespace) -> tuple[list[list[str]], list[str]]:
    """One set's row for each run, and its row in the table of targets."""
    work = options.work_dir / f"{source.name}-{options.split}-{options.images or 'all'}"
    domain_sets.lay_out(source, data := work / "data", options.split, options.images)
    labels, limit = dict(np.load(data / domain_sets.LABELS_NAME)), options.limit
    runs = [(name, 1) for name in options.peers] + [
        ("Ours", each) for each in sorted({1, *options.shares})
    ]
    rows, scores, maps = [], {}, {}
    for run in runs:
        name, seconds = run[0], limit * run[1]
        result = (folder := work / f"{name}-{seconds:g}") / "result.json"
        if not result.exists():
            files.remove(folder)
            folder.mkdir()
            if name in PEERS:
                found = run_peer(data, folder, seconds, PEERS[name], options.peer_python)
            else:
                found = run_ours(data, folder, seconds, labels)
            files.write_text(result, json.dumps(found))
        found, row = json.loads(result.read_bytes()), [source.name, name, f"{seconds:g}"]
        if "refused" in found:
            rows.append([*row, *[""] * 5, "Refused"])
            continue
        scores[run] = np.load(folder / "scores.npy")
        maps[run] = measures.mean_ap(scores[run], labels["test_states"])
        others = attribute_f1(scores[run], labels), found.get("pointing_game")
        row += [f"{found['seconds']:.0f}", f"{found['gigabytes']:.1f}", percent(maps[run])]
        rows.append([*row, *(percent(each) if each else "" for each in others), found["chosen"]])

    peer, ours = max(runs[: len(options.peers)], key=maps.__getitem__), ("Ours", 1)
    reaching = [share for name, share in maps if name == "Ours" and maps[name, share] >= maps[peer]]
    return rows, [
        source.name,
        peer[0],
        gain(scores[peer], scores.get(ours), labels),
        f"{(1 - maps[ours]) / max(1 - maps[peer], 1e-9):.2f}" if ours in maps else "",
        f"{min(reaching):g}" if reaching else "none",
        gain(scores.get(ours), scores.get(runs[-1]), labels) if runs[-1] != ours else "",
    ]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(
        "", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), sep="\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument("--limit", type=float, default=600, help="Seconds for each run.")
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--images", type=int, help="Train on a seeded subset of so many.")
    parser.add_argument(
        "--shares", type=float, nargs="*", default=(0.2, 0.5, 3), help="Our other limits."
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peer_python", default=sys.executable, help="One that has timm.")
    options = parser.parse_args()
    runs, targets = zip(*(contest(each, options) for each in options.sources), strict=True)
    header = ["Set", "Model", "Limit", "Seconds", "GB", "mAP", "Attribute F1", "Pointing", "Chosen"]
    print_table(header, [row for rows in runs for row in rows])
    header = ["Set", "Better peer", "Our gain", "Our error over its error"]
    print_table([*header, "Least share that reaches it", "Gain at the longest limit"], targets)


if __name__ == "__main__":
    main()
