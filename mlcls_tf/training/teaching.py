"""From labels that may be few, incomplete or none to a model, with what the class names can add.

A head is trained on the labels as given, and its held-out scores and the names show which tags are
missing. If any are, or there are unlabelled images for the names to tag, a second head is trained
on that lesson. The model is the last head, blended with the names if they may stay in it. Where it
has learnt from many unlabelled images, it first tunes the names on them.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.features import Features
from mlcls_tf.metrics.exclusive import Group, find_groups
from mlcls_tf.metrics.histogram import positive_shares
from mlcls_tf.metrics.missing_labels import has_one_tag_each, mended
from mlcls_tf.training import blending
from mlcls_tf.training.blending import Learnt
from mlcls_tf.training.fit import Fitted, fit
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.mending import Missing
from mlcls_tf.training.name_tuning import tune_names, tuning_work
from mlcls_tf.training.names import SHARPEN, SLOPE, Names
from mlcls_tf.training.recipe import Recipe
from mlcls_tf.training.stages import rough_work
from mlcls_tf.training.trust import fit_bias, fit_trust, ranks_well
from mlcls_tf.training.warm_start import WarmStart

# From fewer unlabelled images than this, a head learns nothing to add to the names.
LEAST_UNLABELLED = 300
# The weights with which the names and the labels' own head tag the unlabelled images.
_NAMES_TEACH, _HEAD_TEACHES = 0.75, 0.3
_LABELLED_SHARE = 0.5  # Labelled images are repeated up to this many for each unlabelled one.


def learn(
    features: Features,
    plan: Plan,
    recipe: Recipe,
    get_names: Callable[[bool], Names | None] = lambda _: None,
    *,
    keep_names: bool = True,
    missing_labels: str = "auto",
    ruled_out: np.ndarray | None = None,
    journal: Journal | None = None,
    warm_start: WarmStart | None = None,
    deadline: float | None = None,
    mend_by: float | None = None,
) -> Learnt:
    """Trains and calibrates a model. The arguments that `fit` has too mean the same.

    Args:
        get_names: Gives the names' scores on all the plan's rows, or None to go without. It is
            asked first with False and, if it declined and tags then prove to be missing, with True.
        keep_names: Whether the model may hold the names. Otherwise they only teach.
        missing_labels: The value of --missing_labels.
        mend_by: A time of `time.monotonic`. If the first heads show only after it that tags are
            missing, this raises `TimeoutError`.
        ruled_out: bool [N, C], the absences that are never taken for missing tags.
    """
    journal, states = journal or Journal(), plan.examples.states
    # The progress line counts on each later step from the start, or it would run backwards.
    expect, work = journal.progress.expect, _foreseen(features, plan, recipe, keep_names)
    expect(sum(work))
    names, seconds = get_names(False), dict[str, float]()
    expect(-work.first_heads)

    def train(lesson: Plan, prefix: str, is_check: bool = False) -> Fitted:
        apart = dataclasses.replace(journal, prefix=journal.prefix + prefix)
        how = dataclasses.replace(recipe, epochs=0, annotator_epochs=0) if is_check else recipe
        start = None if is_check else warm_start
        fitted = fit(features, lesson, how, deadline, journal=apart, warm_start=start)
        seconds.update({name: seconds.get(name, 0) + each for name, each in fitted.seconds.items()})
        return fitted

    def check_if_suspected() -> None:
        if resolved.head_epochs and len(plan.train) and missing.is_suspected(tunes_trunk):
            journal.progress.say("Checking the training images for missing tags.")
            missing.check(lambda part, prefix: train(part, prefix, is_check=True))
            missing.judge(None, names)

    resolved = recipe.resolved(features.encoders[0].spec.facts, 1)
    missing, tunes_trunk = Missing(missing_labels, plan, ruled_out), bool(resolved.epochs)
    # A trunk trains in place, and so only once: on the better lesson if there is one.
    if tunes_trunk:
        missing.judge(None, names)
        check_if_suspected()
    is_first_needed = len(plan.train) and not (tunes_trunk and (names or missing))
    fitted = train(plan, "") if is_first_needed else None
    missing.judge(fitted, names)
    if not tunes_trunk:
        if missing and mend_by and time.monotonic() > mend_by:
            raise TimeoutError("There is no time to correct for the missing tags.")
        if missing and not names and (names := get_names(True)):
            missing.judge(fitted, names)
        check_if_suspected()
    classes, was_missing = journal.classes or _numbers(states), bool(missing)
    journal.progress.say(missing.describe(classes))

    lesson = _mended(plan, missing)
    if names and (len(plan.train) or not keep_names or len(plan.unlabelled) >= LEAST_UNLABELLED):
        odds = [_name_odds(plan, names, fitted, missing)]
        # A head that took missing tags as absent would pass that mistake on.
        if fitted and not (tunes_trunk or missing or np.isnan(odds).all()):
            heads = fitted.each_heads_logits(features, plan.unlabelled, journal.progress)
            odds = [_NAMES_TEACH * odds[0] + _HEAD_TEACHES * head for head in heads]
        lesson = _with_unlabelled(lesson, odds)
    expect(-work.taught_heads)
    if fitted and (tunes_trunk or lesson is plan):
        lesson = plan
    elif len(lesson.train):
        fitted = train(lesson, "taught_")
        if missing or tunes_trunk:
            missing.judge(fitted, names)
        if missing and not was_missing:
            journal.progress.say(missing.describe(classes))

    kept, chances = names if keep_names else None, missing.of(plan.validation)
    taught = None if lesson.chances is None else ~np.isnan(lesson.chances).all(axis=0)
    expect(-work.tuning)
    if kept and fitted and taught is not None and len(plan.unlabelled) >= LEAST_UNLABELLED:
        kept = tune_names(kept, features, plan, fitted, taught, journal.progress)
    learnt = blending.finish(features, plan, fitted, kept, chances, taught, journal.progress)
    learnt = learnt.with_groups(_exclusive_groups(plan, missing, missing_labels, classes))
    return dataclasses.replace(learnt, trained=np.unique(lesson.train), seconds=seconds)


class _Work(NamedTuple):
    """What each step of `learn` will tell the progress line to expect."""

    first_heads: float
    taught_heads: float = 0.0
    tuning: float = 0.0


def _foreseen(features: Features, plan: Plan, recipe: Recipe, keep_names: bool) -> _Work:
    def of(lesson: Plan) -> float:
        facts = features.encoders[0].spec.facts
        return rough_work(lesson, recipe.resolved(facts, len(lesson.train)))

    if len(plan.unlabelled) < LEAST_UNLABELLED:
        return _Work(of(plan))
    odds = np.zeros(plan.examples.states[plan.unlabelled].shape)
    return _Work(of(plan), of(_with_unlabelled(plan, [odds])), tuning_work(plan) * keep_names)


def _exclusive_groups(
    plan: Plan, missing: Missing, mode: str, classes: tuple[str, ...]
) -> tuple[Group, ...]:
    states = plan.examples.states[plan.train]
    lacks_tags = True if missing or mode == "unknown" else False if mode == "absent" else None
    if lacks_tags and has_one_tag_each(states):
        return ()
    return find_groups(mended(states, missing.of(plan.train)), classes, lacks_tags)


def _mended(plan: Plan, missing: Missing) -> Plan:
    if missing.of(plan.train) is None:
        return plan
    states = mended(plan.examples.states, missing.chances)
    return dataclasses.replace(plan, examples=dataclasses.replace(plan.examples, states=states))


def _name_odds(plan: Plan, names: Names, fitted: Fitted | None, missing: Missing) -> np.ndarray:
    """Log-odds for the unlabelled rows, and NaN for a class whose name is no teacher."""
    odds, rows = SLOPE * names.logits[plan.unlabelled], plan.validation if fitted else plan.train
    if len(rows) and len(odds):
        targets = positive_shares(plan.examples.states[rows], missing.of(rows))
        head = fitted.held_out["cnn"] if fitted else np.zeros_like(targets)
        odds += fit_bias(SLOPE * names.logits[rows], targets)[0]
        is_teacher = fit_trust(head, names.logits[rows], targets).is_high
        is_teacher &= ranks_well(head, names.logits[rows], plan.examples.states[rows])
        odds[:, ~is_teacher] = np.nan
    return odds


def _with_unlabelled(plan: Plan, odds: list[np.ndarray]) -> Plan:
    """`odds` are the unlabelled rows' log-odds: one for all heads, or one for each."""
    if np.isnan(odds[-1]).all():
        return plan
    chances = np.full((len(odds), *plan.examples.states.shape), np.nan, np.float32)
    chances[:, plan.unlabelled] = expit(SHARPEN * np.array(odds))
    # Some classes learn from the labelled images alone, which must not be drowned out.
    repeats = math.ceil(_LABELLED_SHARE * len(plan.unlabelled) / max(len(plan.train), 1))
    train = np.concatenate([np.tile(plan.train, repeats), plan.unlabelled])
    return dataclasses.replace(
        plan, train=train, chances=chances[-1], fold_chances=tuple(chances[:-1])
    )


def _numbers(states: np.ndarray) -> tuple[str, ...]:
    return tuple(f"class {column}" for column in range(states.shape[1]))
