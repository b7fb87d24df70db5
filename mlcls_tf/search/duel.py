"""Whether a small network that is tuned whole would beat the frozen trunk on these images.

It can on images unlike those of pretraining, given enough of them. An ordinary trial would not
show that, as it has few images and could not afford the frozen trunk's pixels. So both sides get
the same small input and up to 1,500 images, before anything else is tried.
"""

from typing import NamedTuple

from mlcls_tf.search import costs, moves
from mlcls_tf.search.budget import Budget
from mlcls_tf.search.candidates import Candidate

FROZEN, TUNED = "the frozen trunk on small images", "a small network on them, tuned whole"

_FEWEST_IMAGES, _MOST_IMAGES = 1000, 1500
_SCALE = 0.45  # Of the side of the defaults' input.
_SHARE = 0.25  # The most of the limit that both trials may take.
_OWN_FLAGS = {"trunk", "layers", "tiles", "epochs", "head_epochs", "frozen_blocks", "folds"}


class Duel(NamedTuple):
    """The two sides, the number of their images, and the seconds that each may take."""

    frozen: Candidate
    tuned: Candidate
    images: int
    seconds: float


def plan(first: Candidate, budget: Budget) -> Duel | None:
    """None where the labels, the user's flags or the limit rule it out.

    A network without a head stage can neither hold the class names nor mend missing tags.
    """
    bench = budget.bench
    images = min(bench.most_images, _MOST_IMAGES)
    needs_head = bench.wants_names or bench.sizes.may_lack_tags
    if images < _FEWEST_IMAGES or needs_head or _OWN_FLAGS & set(bench.kept):
        return None
    frozen = first.moved(moves.Move(FROZEN, moves.resized(_SCALE)), bench) or first
    if not (tuned := frozen.moved(moves.SMALL_NETWORK, bench)):
        return None
    seconds = costs.new_features_seconds(frozen.timing, images)
    seconds += sum(budget.trial_seconds(each, images) for each in (frozen, tuned))
    # Each trial may take as long as both should, and some model must still fit afterwards.
    spare = min(budget.spare(tuned), budget.spare(budget.smallest(first)))
    fits = seconds <= min(_SHARE * budget.limit, spare / 2)
    return Duel(frozen, tuned, images, seconds) if fits else None
