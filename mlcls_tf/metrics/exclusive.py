"""Finds the tags that exclude each other, and gives a photo one of each such group.

Many tags never meet in a set of labels although they could in a photo, such as `cat` and `boat`.
So never meeting is not enough: it must be beyond chance, and the tags must also look like the
answers to one question. docs/metrics.md has the rules.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrecords_tools.records.states import PRESENT, UNKNOWN

_CHANCE = 1e-4  # Of finding a group among tags that are independent.
_SLIPS = 0.01  # The share of a tag's photos that may have a rival too, by a labeller's mistake.
_NEARLY_ALL = 0.98
_COMMON = 0.15
# Without a shared name, it takes this many photos to show that under 1% have two of the tags.
_ENOUGH_PHOTOS = 300
# With fewer, one tag on nearly every photo may hide missing tags that training did not notice.
_ENOUGH_WITH_ONE_TAG, _FEW_WITH_SEVERAL = 1000, 0.1


class Group(NamedTuple):
    """Classes of which a photo has at most one or, if the group `is_complete`, exactly one."""

    columns: tuple[int, ...]
    is_complete: bool


def find_groups(
    states: np.ndarray, classes: Sequence[str], lacks_tags: bool | None = None
) -> tuple[Group, ...]:
    """The groups that the labels `states` [N, C] show beyond doubt. No class is in two.

    Args:
        states: With any missing tags that were found filled in.
        classes: The names. Those of the form `key=value` with one key are tried as a group.
        lacks_tags: True if tags were found to be missing, False if the labels are declared to be
            complete, and None if they only seem so.
    """
    states = states[(states != UNKNOWN).any(axis=1)]
    by_key = collections.defaultdict(list)
    for column, name in enumerate(classes):
        if "=" in name[1:]:
            by_key[name.partition("=")[0].strip()].append(column)
    named = (_verified(states, columns) for columns in by_key.values())
    groups = [group for group in named if group]

    has_several = (states == PRESENT).sum(axis=1) > 1
    is_in_doubt = lacks_tags is None and has_several.sum() < _FEW_WITH_SEVERAL * len(states)
    if lacks_tags or len(states) < (_ENOUGH_WITH_ONE_TAG if is_in_doubt else _ENOUGH_PHOTOS):
        return tuple(groups)
    taken = {column for group in groups for column in group.columns}
    return (*groups, *_unnamed(states, sorted(set(range(len(classes))) - taken)))


def one_of_each(scores: np.ndarray, labels: np.ndarray, groups: Sequence[Group]) -> np.ndarray:
    """bool [..., C]: of a group's `labels` the one with the highest score.

    Where a complete group has no label, its highest score becomes one.
    """
    labels = labels.copy()
    for group in groups:
        columns = list(group.columns)
        given = labels[..., columns]
        best = np.argmax(scores[..., columns] + given, axis=-1)[..., None]
        labels[..., columns] = (best == np.arange(len(columns))) & (given | group.is_complete)
    return labels


def _unnamed(states: np.ndarray, columns: list[int]) -> Iterator[Group]:
    """Groups that cover nearly every photo, or whose tags are all common."""
    present = (states[:, columns] == PRESENT).astype(np.float32)
    counts = present.sum(axis=0)
    apart = present.T @ present <= _SLIPS * np.minimum.outer(counts, counts)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    is_free = np.ones(len(columns), bool)

    def grown(first: int, among: np.ndarray) -> list[int]:
        """Adds the commonest tag that meets no member, for as long as there is one."""
        members, among = [first], among[is_free[among] & apart[first, among]]
        while len(among):
            members.append(among[0])
            among = among[apart[among[0], among]]
        return members

    common = order[counts[order] >= _COMMON * len(states)]
    for among, must_be_complete in ((order, True), (common, False)):
        for first in among[:100]:
            members = grown(first, among) if is_free[first] else []
            if must_be_complete and counts[members].sum() < len(states) / 2:
                continue
            group = _verified(states, sorted(columns[each] for each in members))
            if group and (group.is_complete or not must_be_complete):
                is_free[members] = False
                yield group


def _verified(states: np.ndarray, columns: list[int]) -> Group | None:
    """The group, if its tags next to never meet, and chance cannot explain that."""
    known = states[:, columns]
    present = known[(known != UNKNOWN).all(axis=1)] == PRESENT
    counts, tags = present.sum(axis=0), present.sum(axis=1)
    clashes = present[tags > 1].sum(axis=0)
    if np.count_nonzero(counts) < 2 or (clashes > _SLIPS * counts).any():
        return None
    # Each tag in turn, from the commonest, had to miss the photos of those before it.
    covered, log_chance = np.zeros(len(present), bool), 0.0
    for column in present.T[np.argsort(-counts)]:
        log_chance += _log_chance_of_so_few(covered, column)
        covered |= column
    if log_chance > np.log(_CHANCE / states.shape[1] ** 2):
        return None
    return Group(tuple(columns), bool(covered.mean() >= _NEARLY_ALL))


def _log_chance_of_so_few(first: np.ndarray, second: np.ndarray) -> float:
    """That two independent tags, bool [N], share no more photos than these do (Fisher's test)."""

    def log_ways(among: int, chosen: int) -> float:
        return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)

    photos, a, b = len(first), int(first.sum()), int(second.sum())
    shared = range(max(a + b - photos, 0), (first & second).sum() + 1)
    ways = [log_ways(a, each) + log_ways(photos - a, b - each) for each in shared]
    return float(np.logaddexp.reduce(ways)) - log_ways(photos, b)
