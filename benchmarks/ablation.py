"""The first paper's ablation: what L_act and the class loss are worth, scored on val.

python -m benchmarks.ablation RECORDS --work_dir=runs/ablation --images=500

The records need boxes and a val split. Further flags are those of `train` that shape the training,
such as --epochs, and hold for every row. The same command resumes.
"""

import argparse
import dataclasses
from collections.abc import Callable

import numpy as np

from benchmarks.studies import Arrays, gain, kept, study_parser
from mlcls_tf.encoders import table
from mlcls_tf.metrics import bootstrap, measures
from mlcls_tf.metrics.pointing import pointing_game
from mlcls_tf.training.recipe import Recipe
from tfrecords_tools.base import cli

# Each row's --act_loss and --class_loss, and the row that it is compared with.
ROWS = {
    "d-CNN": ("none", "softmax", None),
    "CNN-L-GC": ("rms", "softmax", "d-CNN"),
    "CNN-L-GE": ("rms", "euclidean", "CNN-L-GC"),
    "Sigmoids": ("none", "sigmoid", "d-CNN"),
    "Sigmoids and L_act": ("rms", "sigmoid", "Sigmoids"),
    "Sigmoids and peak": ("peak", "sigmoid", "Sigmoids and L_act"),
}
_FIRST_LAMBDA, _STEP, _MOST_STEPS = 3.0, 4, 5


def climb(score: Callable[[float], float]) -> dict[float, float]:
    """Scores lambdas on a ladder, until the best has a neighbour on each side or is far out."""
    scores, best = {0: score(_FIRST_LAMBDA)}, 0
    while abs(best) < _MOST_STEPS and (new := {best - 1, best + 1} - set(scores)):
        scores |= {rung: score(_FIRST_LAMBDA * _STEP**rung) for rung in sorted(new)}
        best = max(scores, key=scores.__getitem__)
    return {_FIRST_LAMBDA * _STEP**rung: scores[rung] for rung in sorted(scores)}


class Trials:
    """Trains on some images of train, and keeps the scores of val."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, count = options, options.records.splits["train"]
        self._examples = options.records.examples("train+val")
        self._train = np.sort(np.random.default_rng(0).permutation(count)[: options.images])
        self._val = np.arange(count, len(self._examples))
        self._states = self._examples.states[self._val]

    def map(self, recipe: Recipe) -> float:
        return measures.mean_ap(self._scores(recipe)["cnn"], self._states)

    def resampled_map(self, recipe: Recipe) -> np.ndarray:
        """The mAP, and then that of each resample of the images."""
        weights = bootstrap.whole_then_resampled(np.arange(len(self._val)))
        logits = self._scores(recipe)["cnn"]
        return measures.class_mean(bootstrap.weighted_aps(logits, self._states, weights))

    def pointing(self, recipe: Recipe) -> float:
        boxes, sizes = [self._examples.boxes[row] for row in self._val], self._examples.sizes
        peaks = self._scores(recipe)["peaks"]
        return np.nanmean(pointing_game(peaks, boxes, sizes[self._val], self._states))

    def _scores(self, recipe: Recipe) -> Arrays:
        options = self._options
        about = [recipe, options.trunk, options.image_size, options.images]
        return kept(options.work_dir, about, lambda: self._fit(recipe))

    def _fit(self, recipe: Recipe) -> Arrays:
        from mlcls_tf.data.splits import Plan
        from mlcls_tf.encoders import pretrained
        from mlcls_tf.encoders.features import Features
        from mlcls_tf.runtime.precision import choose_runtime
        from mlcls_tf.training.fit import fit

        options = self._options
        found = pretrained.find(options.trunk, options.image_size)
        encoder = pretrained.first_encoder(found, choose_runtime())
        encoder.round_kernels()
        features = Features([encoder], self._examples, options.cache_dir or options.work_dir)
        return fit(features, Plan(self._examples, self._train, self._val), recipe).held_out


def main() -> None:
    parser = study_parser(__doc__)
    add = parser.add_argument
    add("--trunk", default=table.DEFAULT_TRUNK)
    add("--image_size", type=int, default=252)
    add("--images", type=int, help="Train on only so many images, drawn at random.")
    add("--seeds", type=int, default=3, help="The first seed alone chooses each lambda.")
    options, flags = parser.parse_known_args()
    shared, trials, maps = cli.parse(Recipe, flags)[0], Trials(options), {}

    print("| Row | Lambda (mAP of each) | mAP | Each seed | Against | Gain | Pointing game |")
    print("|---" * 7 + "|")
    for row, (act_loss, class_loss, rival) in ROWS.items():
        recipe, tried = dataclasses.replace(shared, act_loss=act_loss, class_loss=class_loss), {}
        if act_loss != "none":
            tried = climb(lambda at, r=recipe: trials.map(dataclasses.replace(r, cls_lambda=at)))
            recipe = dataclasses.replace(recipe, cls_lambda=max(tried, key=tried.__getitem__))
        seeds = [dataclasses.replace(recipe, seed=seed) for seed in range(options.seeds)]
        maps[row] = np.mean(list(map(trials.resampled_map, seeds)), axis=0)
        cells = [
            row,
            ", ".join(f"{at:g} ({100 * score:.2f})" for at, score in tried.items()),
            f"{100 * maps[row][0]:.2f}",
            ", ".join(f"{100 * trials.map(each):.2f}" for each in seeds),
            rival or "",
            gain(maps[rival], maps[row]) if rival else "",
            f"{100 * np.mean(list(map(trials.pointing, seeds))):.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
