"""Images that are listed without tags: true negatives, or work that was not finished."""

import collections
import dataclasses
import math
from collections.abc import Sequence

from tfrecords_tools.sources.annotated import AnnotatedImage
from tfrecords_tools.sources.findings import Findings

_SHORTEST_RUN = 5
_CHANCE = 1e-3


def settle_untagged(
    images: Sequence[AnnotatedImage],
    blank: Sequence[bool],
    blank_labels: str | None,
    findings: Findings,
) -> list[AnnotatedImage]:
    """Makes the blank images negatives or unknown, and counts them.

    They are negatives unless `blank_labels` says otherwise. Without it, a long run of them at the
    end is a problem, since labelling probably stopped there.

    Args:
        images: In the source's order.
        blank: For each, whether its annotation says nothing at all.
    """
    if blank_labels is None and (run := _unfinished_run(images, blank)):
        findings.problem(
            run[0].origin,
            f"the last {len(run):,} images, from {run[0].source_id!r} on, have no tags. If "
            "nobody has labelled them yet, pass --blank_labels=unknown. If they show none of the "
            "tags, pass --blank_labels=absent.",
        )
    settled = []
    for image, is_blank in zip(images, blank, strict=True):
        if is_blank and blank_labels == "unknown":
            findings.repair("image without tags, every class unknown", image.source_id)
            image = dataclasses.replace(image, labelled=False)
        elif is_blank:
            findings.repair("image without tags, a negative for every class", image.source_id)
        settled.append(image)
    return settled


def _unfinished_run(
    images: Sequence[AnnotatedImage], blank: Sequence[bool]
) -> list[AnnotatedImage]:
    """The blank images that end the source or a split, if a random order would not give them."""
    runs = collections.defaultdict(list)
    for image, is_blank in zip(images, blank, strict=True):
        for part in (None, image.split):
            if is_blank:
                runs[part].append(image)
            else:
                runs[part].clear()
    run, blanks = max(runs.values(), key=len, default=[]), sum(blank)
    chance = math.prod((blanks - drawn) / (len(images) - drawn) for drawn in range(len(run)))
    return run if len(run) >= _SHORTEST_RUN and chance < _CHANCE else []
