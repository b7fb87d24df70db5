"""One class for all the spellings of its name."""

import collections
import re
import unicodedata
from collections.abc import Sequence

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import Dataset

# Soft hyphens, zero-width spaces, direction marks and byte-order marks come with pasted text.
# Control characters and colour codes come with other programs' output.
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
# These are invisible too, but Persian, Indic scripts and emoji need them to be drawn correctly.
_JOINERS = re.compile("[\u200c\u200d\ufe00-\ufe0f]")
_OTHER_WIDTH = re.compile("[\uff01-\uffee]+")


def class_key(name: str) -> str:
    """What the spellings of one class share.

    It ignores case, spacing, invisible characters, the encoding of accents and the width of
    letters. Superscripts and the like are kept, so that `m²` and `m2` stay two classes.
    """
    name = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), name)
    return unicodedata.normalize("NFC", _tidy(_JOINERS.sub("", name)).casefold())


class Vocabulary:
    """A dataset's classes, each named by its most used spelling.

    Attributes:
        classes: The names, in the source's order, or sorted where the source's were.
        index: The position in `classes` of each name as the source types it.
    """

    def __init__(self, dataset: Dataset) -> None:
        spellings = collections.defaultdict(list)
        for name in dict.fromkeys(dataset.classes):
            spellings[class_key(name)].append(name)
        if len(spellings) > limits.MAX_CLASSES:
            raise UserError(
                f"The source has {len(spellings):,} classes, past the limit of "
                f"{limits.MAX_CLASSES:,}. Do its labels hold ids or captions?"
            )
        uses = _count_uses(dataset)
        chosen = {
            key: _tidy(
                max(names, key=lambda name: (uses[name], _tidy(name).isascii(), _tidy(name)))
            )
            for key, names in spellings.items()
        }
        was_sorted = list(dataset.classes) == sorted(dataset.classes)
        self.classes = tuple(sorted(chosen.values()) if was_sorted else chosen.values())
        self.index: dict[str, int] = {}
        for position, name in enumerate(self.classes):
            if not name or len(name) > limits.MAX_CLASS_NAME:
                cause = f"a name has 1 to {limits.MAX_CLASS_NAME} characters"
                dataset.findings.problem(f"class {name[:40]!r}", cause)
            for typed in spellings[class_key(name)]:
                self.index[typed] = position
                if typed != name:
                    dataset.findings.repair("class spelling merged", f"{typed!r} into {name!r}")


def _tidy(name: str) -> str:
    name = _INVISIBLE.sub("", name).encode("utf-8", "backslashreplace").decode()
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _count_uses(dataset: Dataset) -> collections.Counter[str]:
    uses: collections.Counter[str] = collections.Counter()
    if isinstance(dataset.images, Sequence):  # A generator can be read only once.
        for image in dataset.images:
            uses.update([*image.present, *(box.label for box in image.boxes)])
    return uses
