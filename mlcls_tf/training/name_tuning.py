"""Lets a head that the class names have taught teach them in turn, on the unlabelled images.

The head has seen the labels, and reads another trunk, so it makes other mistakes than the names.
Only the embeddings of the class names change, so the model becomes no larger or slower.
"""

import dataclasses

import numpy as np
import tensorflow as tf
from scipy.special import expit

from mlcls_tf.data import cached
from mlcls_tf.data.inference import Tensors
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.features import Features
from mlcls_tf.model.scorer import HEAD_PASS
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.fit import Fitted
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.loop import Loop, Objective, Schedule
from mlcls_tf.training.names import SHARPEN, SLOPE, Names, scoring
from mlcls_tf.training.optimizers import Optimization

_MOST_IMAGES, _EPOCHS, _BATCH, _RATE = 2400, 2, 32, 0.025
_LABEL = "tuning the class names"


def tuning_work(plan: Plan) -> float:
    """What `tune_names` will tell the progress line to expect."""
    images = min(len(plan.unlabelled), _MOST_IMAGES)
    return HEAD_PASS * (1 + len(plan.folds)) * images * (1 + _EPOCHS)


def tune_names(
    names: Names,
    features: Features,
    plan: Plan,
    fitted: Fitted,
    taught: np.ndarray,
    progress: Progress,
) -> Names:
    """Tunes `names.scores` in place, for the `taught` [C] classes, towards its mean with the head.

    Each fold's head tunes a copy of its own. The result has those copies, and their logits in the
    validation rows, which therefore stay held out.
    """
    scores, windows = names.scores, features.by([names.encoder])
    rows = np.sort(np.random.default_rng(0).permutation(plan.unlabelled)[:_MOST_IMAGES])
    targets, logits = np.zeros_like(names.logits), names.logits.copy()
    objective = _objective(names, windows, targets, taught)
    loop = Loop(features.cluster, objective, Optimization("adamw", _RATE), seed=0)
    pupil, first, texts = scoring(scores, windows), scores.texts.numpy(), []
    heads = fitted.each_heads_logits(features, rows, progress)
    held_out = [*plan.folds, plan.validation[:0] if plan.folds else plan.validation]
    progress.expect(HEAD_PASS * len(heads) * len(rows) * _EPOCHS)
    for head, scored in zip(heads, held_out, strict=True):
        scores.texts.assign(first)
        targets[rows] = expit(SHARPEN * (head + SLOPE * names.logits[rows]) / 2)
        schedule = Schedule(rows, _EPOCHS, _BATCH, seed=0)
        loop.run(schedule, Journal(progress=progress), label=_LABEL, cost=HEAD_PASS)
        texts.append(scores.texts.numpy())
        if len(scored):
            logits[scored] = pupil(scored)["logits"]
    return dataclasses.replace(names, logits=logits, fold_texts=texts[:-1])


def _objective(
    names: Names, windows: Features, targets: np.ndarray, taught: np.ndarray
) -> Objective:
    scores, load_targets = names.scores, cached.from_arrays(targets=targets)
    is_tuned = np.pad(taught, (0, scores.texts.shape[1] - len(taught)))

    def load(keys: tf.Tensor) -> Tensors:
        return windows.load(keys * [1, 0]) | load_targets(keys)

    def terms(batch: Tensors) -> Tensors:
        texts = tf.where(is_tuned, scores.texts, tf.stop_gradient(scores.texts))
        logits = scores(tf.cast(windows.of(batch)[0], tf.float32), texts)["logits"]
        entropies = tf.nn.sigmoid_cross_entropy_with_logits(batch["targets"], SLOPE * logits)
        return {"total": tf.reduce_sum(tf.where(taught, entropies, 0.0), axis=1)}

    return Objective(scores, [scores.texts], load, terms)
