"""From class names to the texts that a photo is compared with, and which of them are rivals."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlcls_tf.heads.names_background import GENERAL

_PHOTO = "a photo of a {}."
# Cosines between texts, once what all the background's texts share has been taken away.
_RELATED = 0.5  # A background word this near to a class may well describe a photo of the class.
_SAME = 0.75  # Texts this near mean the same.
_COVERS = 0.82  # A class this near to a general word takes in all its kinds.


class Texts(NamedTuple):
    """The C classes and then the background's words, V in all.

    Attributes:
        embeddings: float32 [V, D], of length 1.
        rivals: bool [V, C], whether a text that fits a window speaks against the class there.
    """

    embeddings: np.ndarray
    rivals: np.ndarray


def spoken(name: str) -> str:
    """A class's name as a caption would have it: `tv_monitor` and `TvMonitor` are `tv monitor`."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|[_\s]+", " ", name.replace("=", ": "))
    return " ".join(words.lower().split()) or name


def prompts(name: str, description: str = "") -> tuple[str, str, str]:
    """The captions whose embeddings are averaged for a class."""
    name, description = spoken(name), description.rstrip(".")
    if description:
        return _PHOTO.format(name), f"a photo of {description}.", f"{name}, {description}"
    return _PHOTO.format(name), f"this is a photo of {name}.", name


def texts_for(
    classes: Sequence[str],
    descriptions: Mapping[str, str],
    embed: Callable[[Sequence[str]], np.ndarray],
) -> Texts:
    """Embeds the classes and the background with `embed`, which gives [N, D] of length 1."""
    words = list(GENERAL)
    background = embed([_PHOTO.format(word) for word in words])
    captions = [each for name in classes for each in prompts(name, descriptions.get(name, ""))]
    embedded = embed(captions).reshape(len(classes), -1, background.shape[1])

    # Meanings are compared in like captions: each class's first, and its description's if any.
    centre = background.mean(axis=0)
    second = [int(bool(descriptions.get(name))) for name in classes]
    meanings = _unit(np.stack([embedded[:, 0], embedded[range(len(classes)), second]]) - centre)
    to_words = (_unit(background - centre) @ meanings.mT).max(axis=0)
    to_classes = meanings[1] @ meanings[1].T

    is_kind = to_words[[words.index(GENERAL[word]) for word in words]] > _COVERS
    # So that `dog` is no rival of `animal` where the user has both.
    class_is_kind = (to_words > _SAME).T @ is_kind
    rivals = ~np.vstack([(to_classes > _SAME) | class_is_kind, (to_words > _RELATED) | is_kind])
    np.fill_diagonal(rivals, False)
    return Texts(np.vstack([_unit(embedded.mean(axis=1)), background]), rivals)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-3)
