"""How much arithmetic and memory a candidate's network needs. Only ratios of these are used."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

Flags = dict[str, Any]

# A network needs about so many training images when no head stage precedes it.
_LEAST_PASSES = 3000


class TrunkSize(NamedTuple):
    """A vision transformer's measures. The defaults stand in for any other kind of trunk."""

    blocks: int = 1
    width: int = 384
    patch: int = 32
    is_divisible: bool = False  # Whether it takes --layers and --tiles.


@dataclasses.dataclass(frozen=True)
class Shape:
    """A candidate.

    Attributes:
        flags: Every flag of `train`, with the defaults filled in.
        trunk: The measures of its whole trunk.
    """

    flags: Mapping[str, Any]
    trunk: TrunkSize

    def __getitem__(self, flag: str) -> Any:
        return self.flags[flag]

    @property
    def layers(self) -> list[int]:
        """The blocks that the head reads."""
        return sorted(map(int, str(self["layers"] or self.trunk.blocks).split(",")))

    @property
    def depth(self) -> int:
        return self.layers[-1]

    @property
    def tiles(self) -> int:
        return self["tiles"] or 1

    @property
    def tokens(self) -> float:
        return (self["image_size"] / self.trunk.patch) ** 2

    @property
    def features(self) -> tuple:
        """Equal for candidates that can share their cached features."""
        return self["trunk"], self["image_size"], self.tiles, self.layers

    @property
    def trunk_work(self) -> float:
        """Of one image: the dense layers and the attention."""
        width = self.trunk.width
        return self.depth * self.tokens * width * (6 * width + self.tokens / self.tiles**2)

    @property
    def head_work(self) -> float:
        return self.tokens * self.trunk.width * len(self.layers)

    @property
    def tuning_passes(self) -> float:
        """How many passes of the trunk a training step is worth. It runs without XLA."""
        return 1.2 + 2.6 * self._tuned_blocks / self.depth

    @property
    def tuning_bytes(self) -> float:
        """The activations that training keeps of one image."""
        attention = self.tokens / self.tiles**2 / 32
        return 4 * self._tuned_blocks * self.tokens * self.trunk.width * (22 + attention)

    def trial_epochs(self, images: float) -> int:
        """For how long a trial that trains on so many images tunes the trunk."""
        if self["head_epochs"] or not self["epochs"]:
            return self["epochs"]
        return max(self["epochs"], math.ceil(_LEAST_PASSES / images))

    @property
    def _tuned_blocks(self) -> int:
        return max(self.depth - self["frozen_blocks"], 1)
