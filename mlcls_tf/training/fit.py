"""Trains a head on features, and scores the validation images out of sample."""

import dataclasses

import numpy as np

from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.head import Head
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.recipe import Recipe
from mlcls_tf.training.stages import Stages
from mlcls_tf.training.warm_start import WarmStart
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """The result of `fit`.

    Attributes:
        head: Trained on all of the plan's training rows.
        held_out: `Scorer.scores` for the plan's validation rows, in their order.
        fold_weights: The weights of each fold's head, which gave those scores. Empty without folds.
        seconds: The time of each stage. That of a resumed stage includes its earlier parts.
    """

    head: Head
    held_out: dict[str, np.ndarray]
    fold_weights: list[dict[str, np.ndarray]]
    seconds: dict[str, float]

    def each_heads_logits(
        self, features: Features, rows: np.ndarray, progress: Progress
    ) -> list[np.ndarray]:
        """The logits [N, C] of some rows by each fold's head, and last by the final one."""
        variables, scorer = self.head.named_weights(), Scorer(self.head, features)
        heads, found = [*self.fold_weights, {}], []
        progress.expect(len(rows) * (len(features.caches) + len(heads) * scorer.cost))
        features.extract(rows, progress)
        advance = progress.task("tagging the unlabelled photos", scorer.cost)
        for values in heads:
            with weights.swapped(variables, values):
                found.append(scorer.logits(rows, advance)["cnn"])
        return found


def fit(
    features: Features,
    plan: Plan,
    recipe: Recipe,
    deadline: float | None = None,
    *,
    journal: Journal | None = None,
    warm_start: WarmStart | None = None,
) -> Fitted:
    """Trains a head for each of the plan's folds, and then one on all of its training rows.

    Args:
        features: Of the plan's examples. Those that the cache lacks are computed. If the recipe
            has `epochs`, the first encoder's trunk is trained too, in place.
        plan: Which rows train, and which are scored.
        recipe: How to train.
        deadline: A time of `time.monotonic`, past which training raises `TimeoutError`.
        journal: Without one, nothing is printed, and nothing but the feature cache is written.
        warm_start: Sets the first weights of the final head. The folds start from new weights
            even so, because the warm start may have trained on their images.
    """
    recipe = recipe.resolved(features.encoders[0].spec.facts, len(plan.train))
    with weights.seeded(recipe.seed), features.cluster.strategy.scope():
        head = Head(head_spec(recipe, plan), features.encoders)
    stages = Stages(head, features, plan, recipe, journal or Journal(), deadline)
    stages.extract()

    variables = head.named_weights()
    first, parts, fold_weights = weights.values_of(variables), [], []
    for fold, held_out in enumerate(plan.folds, start=1):
        rows = plan.train[~np.isin(plan.train, held_out)]
        stages.teach(plan.fold_chances[fold - 1] if plan.fold_chances else plan.chances)
        stages.adapt(rows)
        stages.train(rows, held_out, fold)
        parts.append(stages.score(held_out))
        fold_weights.append(weights.values_of(variables))
        weights.assign(variables, first)

    stages.teach(plan.chances)
    stages.adapt(plan.train, neck=not warm_start)
    if warm_start:
        warm_start(head)
    stages.train(plan.train, plan.validation[:0] if parts else plan.validation)
    if parts:
        scores = plan.joined(parts)
    else:
        scores = stages.score(plan.validation) if len(plan.validation) else {}
    return Fitted(head, scores, fold_weights, dict(stages.seconds))


def head_spec(recipe: Recipe, plan: Plan) -> HeadSpec:
    """The head that a recipe asks for."""
    present = plan.examples.states[plan.train] == PRESENT
    if recipe.class_loss == "softmax" and present.shape[1] == 1:
        raise UserError("--class_loss=softmax learns nothing with one class. Use sigmoid.")
    return HeadSpec(
        present.shape[1],
        recipe.map_size,
        recipe.context,
        recipe.dropout,
        exclusive=recipe.class_loss == "softmax",
        annotator_width=recipe.annotator_width if recipe.annotator_epochs else 0,
        max_labels=int(present.sum(axis=1).max()),
    )
