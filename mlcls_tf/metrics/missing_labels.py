"""Works out whether photos lack tags for classes that they show, and how likely each such tag is.

The evidence is logits [N, C] that the labels being judged had no part in: a head's on photos that
it did not train on, and those of the class names. docs/missing_labels.md describes the method.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mlcls_tf.metrics.missing_labels_late import Gap, late_tags, suspicious_gaps, without
from mlcls_tf.metrics.missing_labels_model import Tagging
from mlcls_tf.metrics.wording import counted, listed
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

_SURE, _UNLIKELY = 0.9, 0.1
_LEAST_SURE = 4
# Tags are missing if any pair is reached: the surely missing tags as a share of the given ones, and
# the log-odds of incomplete labels against complete ones.
_ENOUGH = ((0.03, 5.0), (0.06, 2.5))
# The names are reliable on few photos, where a head is not. What they clearly see counts unless the
# labels speak against it.
_ENOUGH_WITH_NAMES = (*_ENOUGH, (0.1, -4.0))
# One tag on every photo is suspect in itself, so the names need show less.
_ENOUGH_FOR_ONE_TAG = ((0.03, -1.0), (0.06, -4.0))
_TWIN_OVERLAP = 0.5
_MORE_TAGS = 1.1
_HEAD_CAN_TELL = 1000  # With so many photos, a head finds missing tags without the names.
_NO_SIGN = (
    "Each photo has one tag, and there is no clear sign that any shows a second class, so the "
    "other classes count as absent. If your photos do show several, pass --missing_labels=unknown."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    """How tags are missing. The default says that none is.

    Attributes:
        anywhere: Whether any photo may lack a tag: it was forgotten, or each photo got only one.
        gaps: The runs of photos from before a tag came into use.
        mode: The value of --missing_labels. Only `auto` tests anything.
    """

    anywhere: bool = False
    gaps: tuple[Gap, ...] = ()
    mode: str = "absent"

    def __bool__(self) -> bool:
        return self.anywhere or bool(self.gaps)

    def chances(self, states: np.ndarray, *logits: np.ndarray | None) -> np.ndarray | None:
        """The probability that each class that counts as absent is in fact shown.

        Args:
            states: [N, C], the labels as given, of the rows that were diagnosed.
            logits: Each [N, C] or None, as for `diagnose`.

        Returns:
            float32 [N, C], NaN where the state stands. None if no tags are missing.
        """
        evidence = [each for each in logits if each is not None]
        if not (self and evidence and (states == PRESENT).any()):
            return None
        rest = without(states, self.gaps)
        model = Tagging.fit(rest, evidence, complete=not self.anywhere)
        chances = np.full(states.shape, np.nan, np.float32)
        if self.anywhere:
            np.copyto(chances, model.shown_though_untagged, where=rest == ABSENT)
        for gap in self.gaps:
            chances[gap.rows, gap.column] = expit(model.shown[gap.rows, gap.column])
        return chances

    def describe(
        self,
        states: np.ndarray,
        chances: np.ndarray | None,
        classes: Sequence[str],
        effect: str = "",
    ) -> str:
        """What was found, given the result of `chances`, and then its `effect`. May be ""."""
        if chances is None:
            return _NO_SIGN if self.mode == "auto" and has_one_tag_each(states) else ""
        sentences = []
        if self.gaps:
            gaps = (
                f"{classes[gap.column]} ({counted(len(gap.rows), 'photo')})" for gap in self.gaps
            )
            sentences.append(
                f"The first photos lack tags that seem to have been added later: {listed(gaps)}."
            )
        if self.mode == "unknown":
            sentences.append("With --missing_labels=unknown, a photo may lack any tag.")
        elif self.anywhere and has_one_tag_each(states):
            sentences.append("Each photo has one tag, but many show more than one class.")
        elif self.anywhere:
            sentences.append("Some photos lack tags for classes that they clearly show.")
        missing = np.nansum(chances, axis=0)
        most = [classes[column] for column in np.argsort(-missing)[:3] if missing[column] >= 0.5]
        sentences.append(
            f"Beside the {counted(int((states == PRESENT).sum()), 'tag')} given, about "
            f"{missing.sum():,.0f} are estimated to be missing"
            + (f", most often {listed(most)}." if most else ".")
        )
        sentences.append(effect)
        if self.mode == "auto":
            sentences.append("If your labels are complete, pass --missing_labels=absent.")
        return " ".join(filter(None, sentences))


def caveat(states: np.ndarray, tags_are_missing: bool) -> str:
    """What figures on the labels `states` [N, C] cannot tell, or "" if there is nothing to say."""
    if tags_are_missing:
        return (
            "These figures score the labels as given. Where a photo lacks a tag, a right answer "
            "counts as a false alarm, so they cannot tell how well the model finds everything in "
            "a photo. For that, evaluate it on photos that are tagged completely."
        )
    if has_one_tag_each(states):
        return (
            "None of these photos has more than one tag, so the figures cannot tell how the model "
            "does on a photo that shows several classes."
        )
    return ""


def has_one_tag_each(states: np.ndarray) -> bool:
    """Whether, of several classes, every photo that has a tag has just one."""
    return states.shape[1] > 1 and (states == PRESENT).sum(axis=1).max(initial=0) == 1


def has_more_tags(states: np.ndarray, others: np.ndarray) -> bool:
    """Whether photos have clearly more tags than `others`: in all, or where those have a gap."""
    if not (len(states) and len(others)):
        return False
    columns = [gap.column for gap in suspicious_gaps(others)]
    more, fewer = (
        np.column_stack([(each == PRESENT).sum(axis=1), each[:, columns] == PRESENT])
        for each in (states, others)
    )
    error = np.sqrt(more.var(axis=0) / len(more) + fewer.var(axis=0) / len(fewer))
    return bool((more.mean(axis=0) > _MORE_TAGS * fewer.mean(axis=0) + 2 * error).any())


def needs_names(states: np.ndarray) -> bool:
    """Whether the labels look incomplete, but are too few for a head alone to settle that."""
    return len(states) < _HEAD_CAN_TELL and (
        has_one_tag_each(states) or bool(suspicious_gaps(states))
    )


def diagnose(
    mode: str, states: np.ndarray, head: np.ndarray | None, names: np.ndarray | None = None
) -> Finding:
    """Decides whether tags are missing. In doubt, they are not.

    Args:
        mode: The value of --missing_labels. Pass `absent` for a source that says "absent" outright.
        states: [N, C], in the source's order.
        head: [N, C], a head's logits on photos that it did not train on.
        names: [N, C], the class names' logits.
    """
    evidence = [each for each in (head, names) if each is not None]
    if mode == "absent" or not (
        evidence and (states == PRESENT).any() and (states == ABSENT).any()
    ):
        return Finding()
    if mode == "unknown":
        return Finding(True, tuple(suspicious_gaps(states)), mode)
    gaps = tuple(late_tags(states, evidence))
    rest = without(states, gaps)
    by_names = _ENOUGH_FOR_ONE_TAG if has_one_tag_each(states) else _ENOUGH_WITH_NAMES
    # The names are also asked alone, because a head that has seen few photos blurs what they show.
    anywhere = names is not None and _lacks_tags(rest, [names], by_names)
    if not anywhere and head is not None:
        anywhere = _lacks_tags(rest, evidence, _ENOUGH if names is None else _ENOUGH_WITH_NAMES)
    return Finding(anywhere, gaps, mode)


def mended(states: np.ndarray, chances: np.ndarray | None) -> np.ndarray:
    """The states to train on: a surely missing tag is present, and a doubtful one unknown.

    Training on the chances themselves scores lower, because a head then learns its own errors.
    """
    if chances is None:
        return states
    states = states.copy()
    states[chances > _UNLIKELY] = UNKNOWN
    states[chances > _SURE] = PRESENT
    return states


def _lacks_tags(
    states: np.ndarray, logits: Sequence[np.ndarray], enough: Sequence[tuple[float, float]]
) -> bool:
    """Needs an effect as well as significance: on enough photos, any misfit is significant."""
    model, tagged = Tagging.fit(states, logits, complete=False), states == PRESENT
    rows, columns = np.nonzero((model.shown_though_untagged > _SURE) & (states == ABSENT))
    sure = np.sum(~(_twins(model.shown > 0, tagged)[columns] & tagged[rows]).any(axis=1))
    needed = [odds for share, odds in enough if sure >= max(share * tagged.sum(), _LEAST_SURE)]
    if not needed:
        return False
    complete = Tagging.fit(states, logits, complete=True)
    return model.log_posterior - complete.log_posterior >= min(needed)


def _twins(likely: np.ndarray, tagged: np.ndarray) -> np.ndarray:
    """bool [C, C]: the pairs of classes that are mostly seen together, and never tagged together.

    Two exclusive classes that the scores cannot tell apart look like two that always come together
    and get one tag between them, so such a pair is no evidence.
    """
    seen, given = (cells.T @ cells for cells in np.array([likely, tagged], np.float32))
    commoner = np.maximum.outer(seen.diagonal(), seen.diagonal())
    return (seen > _TWIN_OVERLAP * commoner) & (given == 0)
