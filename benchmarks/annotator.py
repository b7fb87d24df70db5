"""Finds out what the second paper's annotator adds to a classifier, and in which form.

python -m benchmarks.annotator RECORDS --work_dir=runs/annotator

The classifier trains on three fifths of the train and val splits together. A fifth is kept from it
for an LSTM to learn from, and the last fifth is scored. Near copies stay in one part. The same
command resumes.
"""

import argparse
import functools
from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit, softmax

from benchmarks.studies import Arrays, gain, kept, study_parser
from mlcls_tf.data import near_copies
from mlcls_tf.data.folds import assign_folds
from mlcls_tf.metrics import bootstrap, measures, support
from mlcls_tf.metrics.decision import cross_fitted

FIXED_THRESHOLD = 0.25  # That of the authors' code.
_EPOCHS, _ANNOTATOR_EPOCHS, _WIDTH = 20, 8, 256  # As in corel5k.flags.
_SAMPLES = 16


class Study:
    """One classifier, and the annotators that are trained on its embeddings."""

    def __init__(self, options: argparse.Namespace) -> None:
        records, self._options = options.records, options
        self._examples = records.examples("train+val" if "val" in records.splits else "train")
        examples, states = self._examples, self._examples.states
        signatures = near_copies.signatures(examples, options.cache_dir or options.work_dir)
        self.families = near_copies.families(signatures, examples.groups, examples.digests)
        parts = assign_folds(states, self.families, 5, seed=0)
        self.seen, self.unseen, self.scored = map(
            np.flatnonzero, (parts > 1, parts == 1, parts < 1)
        )
        self.states = states

    @functools.cached_property
    def classifier(self) -> Arrays:
        """The `cnn` logits and the `embedding` of every image."""
        return self._kept("classifier", self._classify)

    def annotator(self, lesson: str, seed: int) -> Arrays:
        """The best beam's `peaks` and the decoder's `marginals` [N, C], for the scored images."""
        return self._kept(f"{lesson}_{seed}", lambda: self._annotate(lesson, seed))

    def _kept(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        options = self._options
        about = [self._examples.fingerprint(), options.trunk, options.image_size, name]
        return kept(options.work_dir, about, work)

    def _classify(self) -> Arrays:
        from mlcls_tf.data.splits import Plan
        from mlcls_tf.encoders import pretrained
        from mlcls_tf.encoders.features import Features
        from mlcls_tf.model.scorer import Scorer
        from mlcls_tf.runtime.precision import choose_runtime
        from mlcls_tf.training.fit import fit
        from mlcls_tf.training.recipe import Recipe

        options, rows = self._options, np.arange(len(self._examples))
        found = pretrained.find(options.trunk, options.image_size)
        facts = found.spec.facts
        encoder = pretrained.first_encoder(found, choose_runtime("auto", facts.gains_from_16_bits))
        cache_dir = (options.cache_dir or options.work_dir) if facts.pretrained else None
        features = Features([encoder], self._examples, cache_dir)
        features.extract(rows)
        recipe = Recipe(epochs=0 if facts.pretrained else _EPOCHS)
        head = fit(features, Plan(self._examples, self.seen, rows[:0]), recipe).head
        scorer = Scorer(head, features)
        return scorer.logits(rows) | scorer.embeddings(rows)

    def _annotate(self, lesson: str, seed: int) -> Arrays:
        from mlcls_tf.data.cached import label_sequences
        from mlcls_tf.encoders import weights
        from mlcls_tf.heads.annotator import Annotator
        from mlcls_tf.heads.beam_search import beam_search
        from mlcls_tf.runtime.cluster import Cluster
        from mlcls_tf.training import objectives
        from mlcls_tf.training.journal import Journal
        from mlcls_tf.training.loop import Loop, Schedule
        from mlcls_tf.training.optimizers import Optimization

        embeddings, classes = np.float32(self.classifier["embedding"]), self.states.shape[1]
        sequences = label_sequences(self.states, self.seen)
        if lesson == "commonest_first":
            for sequence in sequences:
                sequence[sequence < classes] = sequence[sequence < classes][::-1]
        few = np.random.default_rng(0).permutation(self.seen)[: len(self.unseen)]
        rows = {"unseen": self.unseen, "as_many_seen": few}.get(lesson, self.seen)
        with weights.seeded(seed):
            model = Annotator(classes, embeddings.shape[1], _WIDTH, dropout=0.3, unroll=False)
        objective = objectives.annotator(model, embeddings, sequences)
        loop = Loop(Cluster(), objective, Optimization("adamw", 1e-3, 0.05), seed)
        epochs = round(_ANNOTATOR_EPOCHS * len(self.seen) / len(rows))
        loop.run(Schedule(rows, epochs, 32, seed), Journal())
        scored, longest = embeddings[self.scored], sequences.shape[1] - 1
        found = {"peaks": beam_search(model, scored, classes, longest)[1].numpy()}
        if lesson == "paper":
            found["marginals"] = marginals(lambda *x: model(*x).numpy(), scored, classes, longest)
        return found


def marginals(predict: Callable, embeddings: np.ndarray, classes: int, longest: int) -> np.ndarray:
    """The chance [N, C] that a sequence from the decoder holds each label, estimated by sampling.

    `predict` is as for `beam_search`. Summing each step's probabilities is steadier than counting.
    """
    rng, total = np.random.default_rng(0), np.zeros((len(embeddings), classes))
    for _ in range(_SAMPLES):
        rows, prefixes = np.arange(len(total)), np.full((len(total), 1), classes, np.int32)
        while len(rows) and prefixes.shape[1] <= longest:
            logits = np.float64(predict(embeddings[rows], prefixes))
            np.put_along_axis(logits, prefixes[:, 1:], -np.inf, axis=1)
            total[rows] += softmax(logits, axis=1)[:, :classes]
            drawn = np.int32(np.argmax(logits + rng.gumbel(size=logits.shape), axis=1))
            goes_on = drawn < classes
            rows, prefixes = rows[goes_on], np.column_stack([prefixes, drawn])[goes_on]
    return total / _SAMPLES


def forms(study: Study, seed: int) -> Arrays:
    """Each form's log-odds for the scored images."""
    states, cnn = study.states[study.scored], study.classifier["cnn"][study.scored]

    def odds(chances: np.ndarray) -> np.ndarray:
        return logit(np.float64(chances).clip(1e-9, 1 - 1e-7))

    def rnn(lesson: str, output: str = "peaks") -> np.ndarray:
        return odds(study.annotator(lesson, seed)[output])

    both = [odds(cross_fitted(each, states)[0]) for each in (cnn, rnn("paper"))]
    return {
        "CNN": cnn,
        "RNN": rnn("paper"),
        "The paper's maximum": np.maximum(cnn, rnn("paper")),
        "Calibrated first": np.maximum(*both),
        "Commonest label first": np.maximum(cnn, rnn("commonest_first")),
        "LSTM on images new to the CNN": np.maximum(cnn, rnn("unseen")),
        "LSTM on as many seen ones": np.maximum(cnn, rnn("as_many_seen")),
        "Marginals, maximum": np.maximum(cnn, rnn("paper", "marginals")),
        "Marginals, mean log-odds": (cnn + rnn("paper", "marginals")) / 2,
    }


def macro_f1(labels: np.ndarray, study: Study) -> np.ndarray:
    """The figure of the scored images, and then its value in each resample of their families."""
    states, families = study.states[study.scored], study.families[study.scored]
    weights = bootstrap.whole_then_resampled(support.family_numbers(len(states), families))
    return measures.label_figures(bootstrap.weighted_counts(labels, states, weights))["macro_f1"]


def main() -> None:
    parser = study_parser(__doc__)
    add = parser.add_argument
    add("--trunk", default="light_cnn", help="A pretrained one stays frozen.")
    add("--image_size", type=int, default=64)
    add("--seeds", type=int, default=3, help="How many annotators to train in each way.")
    options = parser.parse_args()

    study = Study(options)
    for name, rows in {"seen": study.seen, "scored": study.scored}.items():
        score = measures.mean_ap(study.classifier["cnn"][rows], study.states[rows])
        print(f"The CNN's mAP on the {len(rows)} {name} images: {100 * score:.1f}", flush=True)
    states, seeds = study.states[study.scored], [forms(study, at) for at in range(options.seeds)]
    cuts = (lambda x: expit(x) >= FIXED_THRESHOLD, lambda x: cross_fitted(x, states)[1])
    f1 = {
        form: [np.mean([macro_f1(cut(each[form]), study) for each in seeds], 0) for cut in cuts]
        for form in seeds[0]
    }
    print(f"\n| Form | mAP | Macro F1 at {FIXED_THRESHOLD} | Gain | At fitted thresholds | Gain |")
    print("|---" * 6 + "|")
    for form, found in f1.items():
        score = np.mean([measures.mean_ap(each[form], states) for each in seeds])
        pairs = zip(f1["CNN"], found, strict=True)
        cells = " | ".join(f"{100 * new[0]:.1f} | {gain(old, new)}" for old, new in pairs)
        print(f"| {form} | {100 * score:.1f} | {cells} |")


if __name__ == "__main__":
    main()
