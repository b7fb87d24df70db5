"""The end of a run: it stores, exports and evaluates the model, and says how that went."""

import contextlib
import dataclasses
import json
from itertools import compress
from typing import Any

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.data.split_names import VALIDATION
from mlcls_tf.data.splits import leaked
from mlcls_tf.jobs.cache_contents import size_notice
from mlcls_tf.jobs.comparison import against_previous
from mlcls_tf.jobs.evaluation import Evaluator
from mlcls_tf.jobs.preparation import Prepared
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics.measures import mean_ap
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.metrics.results import describe
from mlcls_tf.model.folder import StoredModel, fold_arrays
from mlcls_tf.model.model import Model
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.serving import comparison, earlier_exports, saved_model
from mlcls_tf.training.blending import Learnt
from mlcls_tf.training.summaries import Log
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import UNKNOWN

_COMPARED_IMAGES = 64


class Shipping:
    """The steps after training, in their order."""

    def __init__(
        self, ready: Prepared, run: RunFolder, cluster: Cluster, progress: Progress
    ) -> None:
        self._ready, self._run, self._cluster, self._progress = ready, run, cluster, progress
        self._config, self._plan, self._classes = ready.config, ready.plan, ready.records.classes

    def store(self, stored: StoredModel, model: Model, learnt: Learnt, judges: np.ndarray) -> None:
        """Writes the model, and exports it unless the export that is there still stands for it.

        `judges` are the rows by whose scores a search chose the model's flags.
        """
        run = self._run
        self._progress.name("writing the model")
        if not stored.is_written(model):
            run.retire_results()
        judged = np.isin(self._plan.validation, judges)
        stored.write(model, self._history(learnt) | ({"judged": judged} if judged.any() else {}))
        files.remove(run.logs / "validation")
        with contextlib.closing(Log(run.logs / "validation")) as log:
            logits, states = stored.history[model.output], stored.history["states"]
            log.hyperparameters(vars(self._config))
            log.scalars(0, {"validation/map": mean_ap(logits, states)})
            log.precision_recall(self._classes, model.decision.scores(logits), states)
        if not saved_model.exists(run.saved_model):
            saved_model.write(stored, point := self._earlier_point(stored), run.saved_model)
            if stored.encoders[0].is_quantized:
                self._say_gap(dataclasses.replace(model, decision=stored.decision(point)))

    def evaluate(self, stored: StoredModel, model: Model) -> dict[str, Any]:
        """Reports on the validation data, whose labels may be corrected, and on --eval_split."""
        ready, cache = self._ready, self._config.cache_path
        evaluator = Evaluator(stored, model, ready.records, cache, self._cluster, self._progress)
        metrics = evaluator.run(VALIDATION, VALIDATION, self._plan.examples)
        if ready.eval_split != VALIDATION:
            metrics = evaluator.run(ready.eval_split, ready.eval_split, self._plan.examples, True)
        return metrics

    def finish(self, model: Model, metrics: dict[str, Any], facts: dict[str, Any]) -> None:
        """Marks the run as finished, and says how good the model is and where its files are.

        The `facts` of its training go into the summary.
        """
        run, plan, split = self._run, self._plan, self._ready.eval_split
        summary = {
            "train_images": len(plan.train),
            "validation_images": len(plan.validation),
            "validation": plan.note,
            "evaluation": split,
            "output": model.output,
            "names": bool(model.head.spec.texts),
            **facts,
        }
        files.write_text(run.summary, json.dumps(summary, indent=2) + "\n")
        self._progress.close()
        places = {
            "Report": run.evaluations / split / "report.html",
            "Labels to check": run.evaluations / VALIDATION / "doubts.csv",
            "SavedModel": run.saved_model,
            "Previous model": run.previous,
            "TensorBoard": run.logs,
        }
        lines = [f"{name + ':':17}{path}" for name, path in places.items() if path.exists()]
        self._progress.say("\n".join(["", describe(metrics), "", *lines]))
        self._progress.say(size_notice() or "")

    def compare(self, stored: StoredModel) -> None:
        """After a retraining, says whether the model is better than the one that it replaced."""
        if (previous := self._run.previous).exists():
            data = self._ready.records, self._plan, self._config.cache_path
            self._progress.say(against_previous(previous, stored, *data))

    def _say_gap(self, model: Model) -> None:
        """Exports of an 8-bit model compute in float32, so no report describes them exactly."""
        examples, export = self._ready.taught_plan.examples, self._run.saved_model
        rows = self._plan.validation if len(self._plan.validation) else np.arange(len(examples))
        rows = np.random.default_rng(0).permutation(rows)[:_COMPARED_IMAGES].tolist()
        both = comparison.answers_of_both(model, export, [examples.image(row) for row in rows])
        self._progress.say(
            "The scores below are those of predict and serve, in 8 bits. The SavedModel computes "
            f"in float32: on {len(rows)} photos, {comparison.describe_gap(*both)}"
        )

    def _history(self, learnt: Learnt) -> dict[str, np.ndarray]:
        """What later commands need to know of the training; see `StoredModel.history`."""
        plan, parent = self._plan, self._ready.parent_seen
        trained = self._ready.taught_plan.examples.subset(learnt.trained)
        seen = parent.plus(trained, near_copies.signatures(trained, self._config.cache_path))
        is_labelled = (plan.examples.states[plan.validation] != UNKNOWN).any()
        earlier = self._ready.parent.unlabelled if self._ready.parent else set()
        unlabelled = earlier - set(trained.digests)
        unlabelled.update(compress(trained.digests, (trained.states == UNKNOWN).all(axis=1)))
        return {
            **learnt.held_out,
            **seen.to_arrays(),
            **fold_arrays(plan.validation, plan.folds, learnt.fold_weights),
            "unlabelled": np.array(sorted(unlabelled), "S"),
            "rows": plan.validation,
            "leaked": leaked(plan, self._config.cache_path),
            "states": plan.examples.states[plan.validation],
            "fitted": np.array(
                [plan.examples.digests[row] for row in plan.validation if is_labelled], "S"
            ),
            **({} if learnt.chances is None else {"chances": learnt.chances}),
        }

    def _earlier_point(self, stored: StoredModel) -> OperatingPoint:
        """The operating point at which the user exported the model that this one replaces."""
        point = earlier_exports.exported_point(self._run.previous / self._run.saved_model.name)
        for name, value in point.given().items():
            try:
                stored.decision(point)
            except UserError as error:
                self._progress.say(f"The SavedModel has the fitted thresholds again: {error}")
                return OperatingPoint()
            self._progress.say(f"The SavedModel keeps --{name}={value}, as the previous one had.")
        return point
