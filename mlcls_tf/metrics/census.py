"""What the labels alone tell before training: each tag's count, and what looks wrong."""

import collections
import re
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from mlcls_tf.metrics import support
from mlcls_tf.metrics.wording import counted, listed
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT

_TOO_RARE = 5  # A class with fewer training images than this is seldom learnt from them.
_COUNTS_SHOWN = 40
_TYPO_SHARE = 0.2  # A misspelling is on at most this share of the images of the right spelling.


def check_learnable(classes: Sequence[str], train_states: np.ndarray) -> None:
    """Refuses training states [N, C] in which no class has both a positive and a negative."""
    positives, negatives = support.sides(train_states)
    if np.minimum(positives, negatives).any():
        return
    if positives.any():
        raise UserError(
            "Nothing can be learnt from these labels: no training image is known to lack "
            f"{listed(compress(classes, positives))}, so the model would tag every image alike. "
            "Add images without those tags, such as a second folder or rows with other tags. "
            "Or pass --format=photos and --classes, to learn from the class names alone."
        )
    raise UserError(
        "Nothing can be learnt from these labels: no training image has a tag. Tag some images, "
        "or name the classes with --classes to train without labels."
    )


def describe_labels(
    classes: Sequence[str],
    states: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray,
    families: np.ndarray | None = None,
) -> str:
    """The lines to print before training, from `states` [N, C] and the rows of both sets.

    The near copies that share a number in `families` [N] count as one image in the warnings. The
    result is empty if no image has a tag.
    """
    families = support.family_numbers(len(states), families)
    positives, negatives = support.sides(states[train], families[train])
    if not positives.any():
        return ""
    images = support.sides(states[train])[0]
    order = np.argsort(-images, kind="stable")

    def counts(chosen: np.ndarray, limit: int = 8, numbers: np.ndarray = images) -> str:
        return listed((f"{classes[i]} ({numbers[i]:,})" for i in order if chosen[i]), limit)

    lines = [f"Training images for each tag: {counts(positives > 0, _COUNTS_SHOWN)}."]
    unseen, constant = positives == 0, (positives > 0) & (negatives == 0)
    rare = (positives < _TOO_RARE) & ~unseen & ~constant
    unjudged = ~support.judged(states[validation], families[validation])
    unjudged &= ~(unseen | constant | rare)
    if unseen.any():
        names = listed(compress(classes, unseen))
        lines.append(f"On no training image, so the labels cannot teach them: {names}.")
    if constant.any():
        lines.append(
            "No training image is known to lack these, so the labels cannot teach when to leave "
            f"them out: {counts(constant)}."
        )
    if rare.any():
        how = ", counting near copies as one" if (images > positives)[rare].any() else ""
        each = counts(rare, numbers=positives)
        lines.append(
            f"Too rare to learn well, with fewer than {_TOO_RARE} images each{how}: {each}."
        )
    if unjudged.any():
        lines.append(
            f"Validation cannot judge these, since that takes {support.LEAST_IMAGES} images with "
            f"a tag and {support.LEAST_IMAGES} without: {listed(compress(classes, unjudged))}."
        )
    if typos := likely_typos(classes, states[train], families[train]):
        pairs = (
            f"{classes[wrong]!r} ({counted(images[wrong], 'image')}) beside "
            f"{classes[right]!r} ({images[right]:,})"
            for wrong, right in typos
        )
        lines.append(f"Possible typos, each trained as a tag of its own: {listed(pairs)}.")
    return "\n".join(lines)


def likely_typos(
    classes: Sequence[str], states: np.ndarray, families: np.ndarray | None = None
) -> list[tuple[int, int]]:
    """Pairs of columns, the rarer first, whose names seem to be one tag written in two ways.

    They differ in a plural or in punctuation, or else by one slip of the keyboard. A slip must be
    far rarer than the right name, and share no image with it, as `house` and `horse` may.
    """
    present = states == PRESENT
    counts = support.sides(states, families)[0]
    alike = collections.defaultdict(list)
    for column in np.argsort(-counts, kind="stable").tolist():
        for key in _keys(classes[column]):
            alike[key].append(column)
    found: dict[int, int] = {}
    for (kind, _), (right, *others) in alike.items():
        for wrong in others:
            if kind == "plural" or (
                counts[wrong] <= min(_TYPO_SHARE * counts[right], _TOO_RARE)
                and counts[right]
                and not (present[:, wrong] & present[:, right]).any()
            ):
                found.setdefault(wrong, right)
    return sorted(found.items())


def _keys(name: str) -> Iterator[tuple[str, str]]:
    """Two names share a key if they are one word's singular and plural, or one letter apart."""
    parts = re.split(r"[\s_'-]+", name.casefold())
    word = "".join(parts)
    forms = {word, word + "s", word + "es", re.sub("y$", "ies", word)} if len(word) > 2 else {word}
    yield from (("plural", form) for form in sorted(forms))
    # In a short word or a number, one other character makes another name: cat and car.
    may_slip = [len(part) > 3 and letter.isalpha() for part in parts for letter in part]
    shorter = {word[:i] + word[i + 1 :] for i in compress(range(len(word)), may_slip)}
    yield from (("slip", form) for form in sorted(shorter | {word}) if len(form) > 3)
