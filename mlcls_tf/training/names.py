"""What the class names see in some images, before any training."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors
import tensorflow as tf

from mlcls_tf.data.inference import Inference, Tensors
from mlcls_tf.encoders import hub, pretrained, table
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.features import Features
from mlcls_tf.encoders.siglip_text import TextTower
from mlcls_tf.heads.names import SOMETHING, NameScores
from mlcls_tf.heads.names_texts import texts_for
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.base.errors import UserError

SLOPE = 1.3  # The names' logits times this are the log-odds of the classes.
_PRESENT_ALONE = -1.5  # The best threshold on a class's score against the background alone.
_COST = 3.0  # Of one image, in `Progress`'s units.


@dataclasses.dataclass(frozen=True, eq=False)
class Names:
    """The names of a set of classes, and their scores on some examples.

    Attributes:
        encoder: Gives SigLIP's windows.
        scores: The layer that compares those with the texts.
        logits: float32 [N, C], with a threshold of 0. NaN in the rows that were not asked for.
        see_something: bool [N], whether any class stands out from the background.
    """

    encoder: Encoder
    scores: NameScores
    logits: np.ndarray
    see_something: np.ndarray


def names_folder() -> Path:
    """The local copy of the model that reads the names, downloaded if need be."""
    return hub.hub_folder(table.NAMES_MODEL, None, "tokenizer.json")


def read_names(
    classes: Sequence[str],
    descriptions: Mapping[str, str],
    features: Features,
    rows: np.ndarray,
    runtime: Runtime,
    progress: Progress,
) -> Names:
    """Scores `rows` of the examples of `features`, whose cache keeps the work.

    The encoder takes the same square as those of `features`, unless that is too small for it.
    """
    assert features.cache_dir, "The names are worth caching."
    progress.expect(_COST * len(rows))
    tower = TextTower(folder := names_folder(), runtime, features.cache_dir, progress)
    try:
        texts, scale = texts_for(classes, descriptions, tower), tower.scale
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise UserError(
            f"The copy of {table.NAMES_MODEL} in {folder} is damaged: {error}. Delete it with "
            f"`hf cache rm model/{table.NAMES_MODEL}`, and run this again."
        ) from error
    del tower

    size = table.trunk_named(table.HUB_PREFIX + table.NAMES_MODEL).image_size
    found = pretrained.find(table.HUB_PREFIX + table.NAMES_MODEL, size)
    spec = dataclasses.replace(
        found.spec,
        settings=found.spec.settings | {"windows": True},
        input_size=max(features.encoders[0].spec.input_size, size),
    )
    with features.cluster.strategy.scope():
        encoder = pretrained.first_encoder(dataclasses.replace(found, spec=spec), runtime)
        scores = NameScores(encoder.shape[-1], *texts.rivals.shape)
    del found
    encoder.round_kernels()
    scores.texts.assign(scale * texts.embeddings.T)
    scores.rivals.assign(texts.rivals.astype(np.float32))

    windows = features.by([encoder])
    windows.extract(rows, progress.scaled(_COST))

    def score(batch: Tensors) -> Tensors:
        named = scores(tf.cast(windows.of(batch)[0], tf.float32))
        return {"logits": named["logits"], "alone": named["alone"]}

    named = Inference(features.cluster, windows.load, score, 32, size**2)(rows)
    # The classes are each other's rivals, so their logits depend on how many there are. Scores
    # against the background alone do not, and lend the logits their threshold.
    shift = np.mean(named["alone"] - named["logits"], keepdims=True)[0] - _PRESENT_ALONE
    scores.shift.assign(shift)
    logits = np.full(features.examples.states.shape, np.nan, np.float32)
    see_something = np.zeros(len(logits), bool)
    logits[rows], see_something[rows] = named["logits"] + shift, named["alone"].max(1) > SOMETHING
    return Names(encoder, scores, logits, see_something)
