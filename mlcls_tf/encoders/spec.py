"""The description from which an encoder is built, and built again from a model folder."""

import dataclasses
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from mlcls_tf.encoders.table import TRUNKS, Trunk

if TYPE_CHECKING:
    from mlcls_tf.runtime.precision import Runtime

# A JPEG that is decoded at reduced scale aliases, the more so the nearer it is to the input.
# Small inputs suffer most, and get twice their size. This cap leaves a phone's photo at an eighth.
_FINE_SIDE = 336


@dataclasses.dataclass(frozen=True)
class EncoderSpec:
    """Everything about an encoder but its weights and its arithmetic.

    Attributes:
        kind: The key of its trunk in `table.TRUNKS`.
        image_size: The side of the square that the trunk sees, in pixels.
        name: The value of --trunk.
        settings: What the trunk's module needs to build it without the pretrained files.
        output_stride: Pixels to a cell of the map, for a trunk that has the choice.
        input_size: The side of the square that it is given, which it resizes to `image_size`. All
            encoders of a model have the same, because an export has one input. 0 is `image_size`.
        mirrored: Whether the trunk sees the image mirrored.
        shares_trunk: Whether it runs the trunk of the model's first encoder, at another size.
        layers: The blocks whose tokens it gives, side by side, counted from 1. The trunk ends with
            the last of them. Empty for the whole trunk's last block alone.
        tiles: The trunk reads the square as so many tiles a side, each apart from the others.
        fine_decoding: Whether its `least_side` leaves room to antialias. Models of the folder
            formats 1 and 2 learnt without that.
    """

    kind: str
    image_size: int
    name: str = ""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    output_stride: int = 16
    input_size: int = 0
    mirrored: bool = False
    shares_trunk: bool = False
    layers: tuple[int, ...] = ()
    tiles: int = 1
    fine_decoding: bool = True

    def __post_init__(self) -> None:
        if self.kind not in TRUNKS:
            raise ValueError(f"there is no trunk {self.kind!r}; there are {', '.join(TRUNKS)}")
        object.__setattr__(self, "input_size", self.input_size or self.image_size)
        object.__setattr__(self, "layers", tuple(self.layers))

    @property
    def facts(self) -> Trunk:
        return TRUNKS[self.kind]

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"mlcls_tf.encoders.{self.facts.module}")

    @property
    def least_side(self) -> int:
        """A large JPEG is decoded at the smallest scale that leaves both sides this long."""
        size = self.input_size
        return max(size, min(2 * size, _FINE_SIDE)) if self.fine_decoding else size

    @property
    def is_quantized(self) -> bool:
        return self.settings.get("quantized", False)

    def runs_in_8_bits(self, runtime: "Runtime") -> bool:
        """Whether inference does so with this runtime. An export's graph never does."""
        return self.is_quantized and runtime.xla

    def quantized(self, is_quantized: bool) -> "EncoderSpec":
        """The same encoder with 8-bit products, or without."""
        settings = {name: value for name, value in self.settings.items() if name != "quantized"}
        added = {"quantized": True} if is_quantized else {}
        return dataclasses.replace(self, settings=settings | added)

    def at_sizes(self, second_size: int, mirrored: bool) -> tuple["EncoderSpec", ...]:
        """This encoder and, unless `second_size` is 0, one that runs its trunk at that size."""
        first = dataclasses.replace(self, input_size=second_size or self.image_size)
        second = dataclasses.replace(
            first, image_size=second_size, mirrored=mirrored, shares_trunk=True
        )
        return (first, second) if second_size else (first,)


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """What a trunk's module reads from its publisher's files.

    Attributes:
        spec: The encoder's description, with its `settings` filled in.
        trunk: The trunk's weights, by the names of `weights.named_weights`.
        neck: Weights for the neck to start from, likewise.
    """

    spec: EncoderSpec
    trunk: dict[str, np.ndarray]
    neck: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
