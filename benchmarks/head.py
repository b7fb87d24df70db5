"""Times the head stage on a sample of the cells and on all of them, and scores both on val.

python -m benchmarks.head RECORDS --cache_dir=CACHE --images=100

The records need boxes and a val split. With --images, so many training images fit the thresholds
by five folds. Without it, all of them train one head, and val is judged by cross-fitting.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders import pretrained, table
from mlcls_tf.encoders.features import Features
from mlcls_tf.metrics import measures
from mlcls_tf.metrics.decision import Decision, cross_fitted
from mlcls_tf.metrics.pointing import pointing_game
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.training.fit import fit
from mlcls_tf.training.recipe import Recipe
from tfrecords_tools.reading import Records

ROWS = {"Boxes, every cell": "rms", "Boxes, the default": "peak", "No boxes": "none"}  # --act_loss


def measure(features: Features, plan: Plan, act_loss: str, val: np.ndarray) -> list[float]:
    """The seconds of training, and then mAP, micro F1 and the pointing game in percent."""
    fitted, examples = fit(features, plan, Recipe(act_loss=act_loss)), plan.examples
    found, states = Scorer(fitted.head, features).scores(val), examples.states[val]
    if plan.folds:
        decision = Decision.fit(fitted.held_out["cnn"], examples.states[plan.validation])
        labels = decision.labels(decision.scores(found["cnn"]))
    else:
        labels = cross_fitted(found["cnn"], states)[1]
    boxes = [examples.boxes[row] for row in val]
    return [
        fitted.seconds["head"] + fitted.seconds.get("folds", 0),
        100 * measures.mean_ap(found["cnn"], states),
        100 * float(measures.label_figures(measures.count(labels, states))["micro_f1"]),
        100 * np.nanmean(pointing_game(found["peaks"], boxes, examples.sizes[val], states)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Records)
    parser.add_argument("--cache_dir", type=Path, required=True)
    parser.add_argument("--image_size", type=int, default=196)
    parser.add_argument("--images", type=int)
    args = parser.parse_args()

    examples, count = args.records.examples("train+val"), args.records.splits["train"]
    found = pretrained.find(table.DEFAULT_TRUNK, args.image_size)
    encoder = pretrained.first_encoder(found, choose_runtime())
    encoder.round_kernels()
    features, val = Features([encoder], examples, args.cache_dir), np.arange(count, len(examples))
    features.extract(val)
    rows = np.sort(np.random.default_rng(0).permutation(count)[: args.images])
    plan = Plan(examples, rows, rows[:0])
    if args.images:
        plan = dataclasses.replace(plan, validation=rows, folds=tuple(rows[k::5] for k in range(5)))

    print("| | Seconds | mAP | Micro F1 | Pointing game |\n|---|---|---|---|---|")
    for name, act_loss in ROWS.items():
        figures = " | ".join(f"{each:.1f}" for each in measure(features, plan, act_loss, val))
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
