"""Gives each weight of a Keras layer a name that is the same in every process."""

import collections
import contextlib
import hashlib
import random
import re
from collections.abc import Iterator, Mapping

import keras
import numpy as np

Variables = dict[str, keras.Variable]


def named_weights(layer: keras.layers.Layer, prefix: str = "") -> Variables:
    """Every weight below `layer` by its path, such as `block1/qkv/kernel`, in Keras's order."""
    paths: dict[int, str] = {}
    for path, each in named_layers(layer, prefix):  # A layer comes before the layers inside it.
        paths |= {id(weight): path + weight.name for weight in each.weights}
    return dict(
        zip(_numbered([paths[id(each)] for each in layer.weights]), layer.weights, strict=True)
    )


def named_layers(
    layer: keras.layers.Layer, path: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, keras.layers.Layer]]:
    """Yields `layer` and all the layers inside it, each once, with a path that ends in a slash."""
    seen = {id(layer)} if seen is None else seen
    yield path, layer
    inner = [each for each in _inner_layers(layer) if id(each) not in seen]
    seen.update(map(id, inner))
    for name, each in zip(_numbered(list(map(_stable_name, inner))), inner, strict=True):
        yield from named_layers(each, f"{path}{name}/", seen)


def values_of(variables: Variables) -> dict[str, np.ndarray]:
    """A copy of the variables' values."""
    return {name: variable.numpy() for name, variable in variables.items()}


def assign(variables: Variables, values: Mapping[str, np.ndarray]) -> None:
    """Sets each variable to the value of its name. Raises ValueError if one is missing or unfit."""
    for name, variable in variables.items():
        if name not in values:
            raise ValueError(f"there is no weight {name}")
        if values[name].shape != tuple(variable.shape):
            raise ValueError(f"{name} has the shape {values[name].shape}, not {variable.shape}")
        variable.assign(values[name])


@contextlib.contextmanager
def swapped(variables: Variables, values: Mapping[str, np.ndarray]) -> Iterator[None]:
    """Within the block, those of the variables that `values` names have those values."""
    chosen = {name: each for name, each in variables.items() if name in values}
    own = values_of(chosen)
    assign(chosen, values)
    try:
        yield
    finally:
        assign(chosen, own)


def digest_of(values: Mapping[str, np.ndarray]) -> str:
    """A SHA-256 of named arrays, in hex."""
    digest = hashlib.sha256()
    for name in sorted(values):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(values[name]).data)
    return digest.hexdigest()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Layers made in the block get the same first weights each time.

    Keras's initializers take their seeds from Python's generator, whose state is put back.
    """
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _inner_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Keras lists the layers of a model. Those of a plain layer are among its attributes."""
    if isinstance(layer, keras.Model):
        return layer.layers
    lists = [each if isinstance(each, list | tuple) else [each] for each in vars(layer).values()]
    inner = [each for found in lists for each in found if isinstance(each, keras.layers.Layer)]
    return list({id(each): each for each in inner}.values())


def _stable_name(layer: keras.layers.Layer) -> str:
    """Keras numbers unnamed layers by how many the process has made, so that number is dropped."""
    stem = re.sub(r"_\d+$", "", layer.name)
    return stem if stem.replace("_", "") == type(layer).__name__.lower() else layer.name


def _numbered(names: list[str]) -> list[str]:
    """The names, with a count added to each repeat."""
    counts: collections.Counter[str] = collections.Counter()
    numbered = []
    for name in names:
        counts[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return numbered
