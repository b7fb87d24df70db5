"""What the search may try, in order. A move is a change of flags; `costs` says what it takes."""

import dataclasses
import math
from collections.abc import Callable

from mlcls_tf.encoders import table
from mlcls_tf.search.shape import Flags, Shape, TrunkSize

_WIDER, _CAPTIONED = (table.HUB_PREFIX + each for each in (table.WIDER_MODEL, table.NAMES_MODEL))
OTHER_TRUNKS = {
    _WIDER: TrunkSize(12, 768, 14, True),
    _CAPTIONED: TrunkSize(12, 768, 16),
    table.SMALL_NETWORK: TrunkSize(3, 336, 16),  # A transformer that takes about as long.
}

_LEAST_SIDE, _LARGEST_SIDE, _LARGEST_TILE = 112, 1008, 448
_TUNING_BYTES = 3e9


@dataclasses.dataclass(frozen=True)
class Move:
    """One thing to try.

    Attributes:
        name: As it is printed.
        change: From a candidate to new flags, or to none if the move does not apply. The move is
            left out if the user has set the first of them, and the others give way to the user's.
        after: The move that must have been kept before this one is tried.
        share: The most of the spare time that its trial may take.
        on_all_images: Whether it is tried last, on the winner's features of all the images.
    """

    name: str
    change: Callable[[Shape], Flags]
    after: str = ""
    share: float = 0.3
    on_all_images: bool = False


def resized(factor: float) -> Callable[[Shape], Flags]:
    """The change to an input whose side is about `factor` times as long."""

    def change(shape: Shape) -> Flags:
        side = shape["image_size"] * factor
        tiles = shape.tiles
        if factor > 1 and shape.trunk.is_divisible:
            tiles = max(math.ceil(side / _LARGEST_TILE), tiles)
        # The side must also suit the present tiles, which may be the user's.
        step = shape.trunk.patch * math.lcm(tiles, shape.tiles, shape["map_size"] or 1)
        side = max(round(side / step), 1) * step
        flags = {"image_size": side} | ({"tiles": tiles} if tiles != shape.tiles else {})
        return flags if side <= _LARGEST_SIDE else {}

    return change


def _halved(shape: Shape) -> Flags:
    return (
        {"layers": str(shape.depth // 2)} if shape.trunk.is_divisible and shape.depth >= 6 else {}
    )


def _with_middle(shape: Shape) -> Flags:
    half = _halved(shape)
    return {"layers": f"{half['layers']},{shape.depth}"} if half and len(shape.layers) == 1 else {}


def _tuned(share: float, boost: float) -> Callable[[Shape], Flags]:
    """The last `share` of the blocks, at `boost` times the trunk's usual rate.

    The search raises the epochs to what the time allows.
    """

    def change(shape: Shape) -> Flags:
        frozen = {"frozen_blocks": int(shape.depth * (1 - share))}
        fitting = _TUNING_BYTES // Shape({**shape.flags, **frozen}, shape.trunk).tuning_bytes
        facts = table.trunk_named(shape["trunk"])
        rate = boost * facts.learning_rate
        flags = {"epochs": shape["epochs"] or 2, **frozen, "learning_rate": rate, "names": False}
        return (
            flags | {"batch_size": int(min(fitting, 16))}
            if fitting >= 4 and facts.pretrained
            else {}
        )

    return change


def _other_trunk(name: str, **flags: object) -> Callable[[Shape], Flags]:
    return lambda _: {"trunk": name, "names": False, **flags}


def _small_network(shape: Shape) -> Flags:
    """The search raises the size and the epochs to what the time allows."""
    flags = {"trunk": table.SMALL_NETWORK, "tiles": None, "layers": None, "names": False}
    return flags | {"epochs": 1, "batch_size": 16}


SMALL_NETWORK = Move("a small network", _small_network)
NAMES = Move("the class names", lambda shape: {"names": True}, share=0.5)

MOVES = (
    NAMES,
    Move("the middle block too", _with_middle, share=0.2),
    Move("larger images", resized(1.4)),
    Move("still larger images", resized(1.4), after="larger images"),
    Move("the largest images", resized(1.4), after="still larger images"),
    Move("a wider trunk", _other_trunk(_WIDER)),
    Move(
        "a trunk that learnt from captions",
        _other_trunk(_CAPTIONED, image_size=224, tiles=None, layers=None),
        share=0.2,
    ),
    Move("tuning the last blocks", _tuned(1 / 3, boost=5), share=0.45),
    Move("tuning every block", _tuned(1, boost=1)),
    Move("quarter turns", lambda shape: {"turns": True} if shape["epochs"] else {}, share=0.2),
    *(
        Move(name, change, share=0.5, on_all_images=True)
        for name, change in {
            "the class token": lambda shape: {"context": True},
            "longer training": lambda shape: {"head_epochs": 3 * shape["head_epochs"]},
            "more weight on rare tags": lambda shape: {"positive_weight": 0.5},
            "mirror images": lambda shape: {"cached_flips": True},
        }.items()
    ),
)

# Where the defaults do not fit, these are made one on top of another until the model does.
ECONOMIES = (
    Move("fewer epochs", lambda shape: {"epochs": 3} if shape["epochs"] > 3 else {}),
    # Tiles are there for small objects, which need the pixels more than the blocks.
    Move("half of the trunk", lambda shape: _halved(shape) if shape.tiles > 1 else {}),
    *[Move("smaller images", resized(0.88))] * 2,
    Move("two folds", lambda shape: {"folds": 2} if shape["folds"] > 2 else {}),
    *[Move("smaller images", resized(0.88))] * 2,
    Move("no folds", lambda shape: {"folds": 0}),
    Move("half of the trunk", _halved),
    Move("smaller images", resized(0.72)),
    Move("shorter training", lambda shape: {"head_epochs": -(-shape["head_epochs"] // 2)}),
    Move("smaller images", lambda shape: resized(min(_LEAST_SIDE / shape["image_size"], 1))(shape)),
    Move("half of the trunk", _halved),
)
