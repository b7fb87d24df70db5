"""Remembers which photos were suggested for being hard, so that a score on them can say so.

Their labels come back in any table, after any editing. So the digests of the photos are kept in the
cache, in a file for each size of pool.
"""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfrecords_tools.base import cache

_NAME = "suggested"
_LEAST_SHARE = 0.25  # Fewer hard photos than this hardly move a score.


def remember(cache_dir: Path, pool_size: int, digests: Iterable[str]) -> None:
    """Adds some photos that were chosen from `pool_size` photos."""
    path = cache.claim(cache_dir / _NAME) / f"{pool_size}.txt"
    with contextlib.suppress(OSError):  # Nothing but a remark depends on it.
        path.parent.mkdir(parents=True, exist_ok=True)
        new = set(digests) - _read(path)
        with path.open("a", encoding="ascii") as file:
            file.write("".join(f"\n{digest}" for digest in sorted(new)))


def caveat(cache_dir: Path, digests: Sequence[str]) -> str:
    """What to say beside figures on these photos, or "" if they are an ordinary sample."""
    chosen: set[str] = set()
    for path in (cache_dir / _NAME).glob("*.txt"):
        # Once most of a pool is labelled, it no longer matters which photos came first.
        if path.stem.isdecimal() and int(path.stem) > 1.5 * len(digests):
            chosen |= _read(path)
    count = sum(digest in chosen for digest in digests)
    if not count or count < _LEAST_SHARE * len(digests):
        return ""
    return (
        f"{count:,} of these {len(digests):,} photos were suggested because they are hard, so "
        "these figures are likely to be lower than those on ordinary photos. For a fair figure, "
        "evaluate the model on photos drawn at random."
    )


def _read(path: Path) -> set[str]:
    try:
        return set(path.read_text(encoding="ascii", errors="replace").split())
    except OSError:
        return set()
