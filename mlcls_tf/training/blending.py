"""Joins a trained head and the class names into one model, and fits its decision."""

import dataclasses
from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import logit

from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.names import NO_CEILING, AnyHead, NamedHead
from mlcls_tf.heads.spec import HeadSpec
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.exclusive import Group
from mlcls_tf.metrics.histogram import positive_shares
from mlcls_tf.metrics.wording import counted, listed
from mlcls_tf.model.scorer import Scorer, shippable_logits
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.fit import Fitted
from mlcls_tf.training.names import SLOPE, Names
from mlcls_tf.training.trust import Trust, fit_trust, is_worthwhile
from tfrecords_tools.records.states import ABSENT, PRESENT

_TAUGHT_SHARE = 0.25  # The weight of a head that only the names have taught.
_ENOUGH_EMPTY = 30  # From so many images without a tag, the labels show what those look like.
_LEAST_SEEN = 0.6  # The names must see something in this share of a class's images to limit it.


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """A model's parts.

    Attributes:
        encoders: Those of the features, or also or only SigLIP's.
        head: Reads their features.
        decisions: One for each kind of logits that the head gives.
        held_out: As in `Fitted`, and so are `fold_weights` and `seconds`.
        chances: Those of the validation rows, if tags are missing there.
        trust: The weights of the blend, if labels fitted them. The head may have left the names out
            even so, as no help.
        is_limited: bool [C] or None: the classes that the names can rule out; see `ceilings`.
        trained: The rows that the weights have trained on.
    """

    encoders: Sequence[Encoder]
    head: AnyHead
    decisions: dict[str, Decision]
    held_out: dict[str, np.ndarray]
    fold_weights: list[dict[str, np.ndarray]]
    chances: np.ndarray | None
    trust: Trust | None = None
    is_limited: np.ndarray | None = None
    trained: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def with_groups(self, groups: Sequence[Group]) -> "Learnt":
        """The same with exclusive classes. A photo that the names rule out is given none."""
        limited = set() if self.is_limited is None else set(np.flatnonzero(self.is_limited))
        groups = tuple(
            Group(columns, is_complete and not limited.issuperset(columns))
            for columns, is_complete in groups
        )
        decisions = {k: dataclasses.replace(v, groups=groups) for k, v in self.decisions.items()}
        return dataclasses.replace(self, decisions=decisions)

    def describe_groups(self, classes: Sequence[str]) -> str:
        """Which classes come out one at a time, or "" if none do."""
        groups = [
            listed((classes[column] for column in group.columns), 4)
            for group in self.decisions["cnn"].groups
        ]
        opening = "These tags exclude each other in the labels, so a photo gets one of each line:"
        return "\n  ".join([opening, *groups]) if groups else ""

    def describe_unlimited(self, classes: Sequence[str], states: np.ndarray) -> str:
        """The classes that neither the names nor the labels keep off photos with none of them."""
        if self.is_limited is None or self.is_limited.all():
            return ""
        if not (states == PRESENT).any() or (states == ABSENT).all(axis=1).any():
            return ""
        return (
            "No training photo is known to have none of the tags, so such photos may wrongly get "
            f"{listed(compress(classes, ~self.is_limited))}. To teach that, add some to a table "
            "of labels, with no tags."
        )

    def describe_unlabelled(self, plan: Plan) -> str:
        """What became of the plan's unlabelled images, or "" if it has none."""
        if not len(plan.unlabelled):
            return ""
        photos = counted(len(plan.unlabelled), "unlabelled photo")
        if np.isin(plan.unlabelled, self.trained).any():
            return f"The head learnt from {photos}, as the class names tagged them."
        if len(plan.train):
            return (
                f"The head did not learn from the {photos}: that needs class names that it trusts."
            )
        return "The model is the class names alone. So few photos would teach a head nothing more."

    def describe_names(self, classes: Sequence[str]) -> str:
        """What the labels showed of the names, or "" if there were none to judge."""
        if self.trust is None:
            return ""
        if not isinstance(self.head, NamedHead):
            return "The class names add nothing to these labels, so the model leaves them out."
        ignored = list(compress(classes, self.trust.name == 0))
        used = counted(len(classes) - len(ignored), "class name")
        return f"The model uses {used} beside the labels." + (
            f" These names do not help, and are ignored: {listed(ignored)}." if ignored else ""
        )


def finish(
    features: Features,
    plan: Plan,
    fitted: Fitted | None,
    names: Names | None,
    chances: np.ndarray | None,
    taught: np.ndarray | None,
    progress: Progress,
) -> Learnt:
    """The model of a head, of the names or of both.

    `chances` are those of the validation rows, and `taught` is as for `fit_trust`.
    """
    states = plan.examples.states[plan.validation]
    targets, trust = positive_shares(states, chances), None
    head_logits = fitted.held_out["cnn"] if fitted else np.zeros(states.shape, np.float32)
    if names and fitted and (targets > 0).any():
        trust = fit_trust(head_logits, names.logits[plan.validation], targets, taught)
        names = (
            names
            if is_worthwhile(trust, head_logits, names.logits[plan.validation], states)
            else None
        )
    if not names:
        assert fitted, "Without the names there is a head."
        logits = shippable_logits(fitted.held_out)
        decisions = {name: Decision.fit(each, states, chances) for name, each in logits.items()}
        parts = fitted.held_out, fitted.fold_weights, chances, trust
        return Learnt(features.encoders, fitted.head, decisions, *parts)

    blend = trust or without_labels(states.shape[1], _TAUGHT_SHARE if fitted else 0)
    decision = Decision.fit(
        blend.apply(head_logits, names.logits[plan.validation]), states, chances
    )
    rows = np.union1d(plan.train, plan.validation)
    ceiling = ceilings(plan.examples.states[rows], names.see_something[rows], blend, decision)
    encoders, head = _named_head(features, fitted, names)
    head.blend.set_weights([blend.head, blend.name, blend.bias, ceiling])
    fold_weights = fitted.fold_weights if fitted else []
    if names.fold_texts:
        pairs = zip(fold_weights, names.fold_texts, strict=True)
        fold_weights = [values | {"names/texts": texts} for values, texts in pairs]
    held_out = _score(head, features.by(encoders), plan, fold_weights, progress)
    parts = held_out, fold_weights, chances, trust
    return Learnt(encoders, head, {"cnn": decision}, *parts, is_limited=ceiling < NO_CEILING)


def without_labels(classes: int, head_share: float) -> Trust:
    """The weights where no labels can fit them."""
    head, name = (np.full(classes, SLOPE * share) for share in (head_share, 1 - head_share))
    return Trust(head, name, np.zeros(classes))


def ceilings(
    states: np.ndarray, see_something: np.ndarray, trust: Trust, decision: Decision
) -> np.ndarray:
    """Keeps each class under its threshold in a photo where the names see none of the classes.

    Training images that all have a tag teach a head that some class is always there. A class is
    left alone if its name is not trusted, or if the names see nothing in many of its own images.
    """
    shares = positive_shares(states)
    present = shares == 1
    seen = (present[see_something].sum(axis=0) + 2) / (present.sum(axis=0) + 2)
    empty = np.sum((shares == 0).all(axis=1))
    is_limited = trust.is_high & (seen >= _LEAST_SEEN) & (empty < _ENOUGH_EMPTY)
    cuts = (logit(decision.thresholds.clip(1e-6, 0.5)) - decision.bias) / decision.slope
    return np.where(is_limited, cuts, NO_CEILING)


def _named_head(
    features: Features, fitted: Fitted | None, names: Names
) -> tuple[list[Encoder], NamedHead]:
    size, (texts, classes) = names.encoder.spec.input_size, names.scores.rivals.shape
    encoders = [
        each.like(dataclasses.replace(each.spec, input_size=size))
        for each in (features.encoders if fitted else [])
    ] + [names.encoder]
    spec = dataclasses.replace(fitted.head.spec if fitted else HeadSpec(classes), texts=texts)
    with features.cluster.strategy.scope():
        head = NamedHead(spec, encoders, fitted.head if fitted else None)
    head.names.set_weights(names.scores.get_weights())
    return encoders, head


def _score(
    head: NamedHead,
    features: Features,
    plan: Plan,
    fold_weights: list[dict[str, np.ndarray]],
    progress: Progress,
) -> dict[str, np.ndarray]:
    """The whole model's scores on the validation rows, each with the head that held it out."""
    progress.expect(len(plan.validation) * len(features.encoders))
    features.extract(plan.validation, progress)
    scorer = Scorer(head, features)
    if not fold_weights:
        return scorer.scores(plan.validation)
    variables, parts = head.named_weights(), []
    for rows, values in zip(plan.folds, fold_weights, strict=True):
        with weights.swapped(variables, values):
            parts.append(scorer.scores(rows))
    return plan.joined(parts)
