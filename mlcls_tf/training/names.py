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
SHARPEN = 1.5  # A model learns best from targets that are a little surer than its teacher.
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
        fold_texts: Where the names were tuned, the `scores.texts` of each fold.
    """

    encoder: Encoder
    scores: NameScores
    logits: np.ndarray
    see_something: np.ndarray
    fold_texts: Sequence[np.ndarray] = ()


def names_folder() -> Path:
    """The local copy of the model that reads the names, downloaded if need be."""
    return hub.hub_folder(table.NAMES_MODEL, None, "tokenizer.json")


def name_scores(
    classes: Sequence[str],
    descriptions: Mapping[str, str],
    runtime: Runtime,
    cache_dir: Path,
    progress: Progress,
    strategy: tf.distribute.Strategy | None = None,
) -> NameScores:
    """The layer that compares windows with the names. Its `threshold_shift` is still to be set."""
    tower = TextTower(folder := names_folder(), runtime, cache_dir, progress)
    try:
        texts, scale = texts_for(classes, descriptions, tower), tower.scale
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise UserError(
            f"The copy of {table.NAMES_MODEL} in {folder} is damaged: {error}. Delete it with "
            f"`hf cache rm model/{table.NAMES_MODEL}`, and run this again."
        ) from error
    with (strategy or tf.distribute.get_strategy()).scope():
        scores = NameScores(texts.embeddings.shape[1], *texts.rivals.shape)
    scores.texts.assign(scale * texts.embeddings.T)
    scores.rivals.assign(texts.rivals.astype(np.float32))
    return scores


def names_encoder(
    input_size: int,
    runtime: Runtime,
    strategy: tf.distribute.Strategy | None = None,
    quantized: bool = False,
) -> Encoder:
    """Gives SigLIP's windows. It takes squares of `input_size`, unless that is too small for it."""
    size = table.trunk_named(table.HUB_PREFIX + table.NAMES_MODEL).image_size
    found = pretrained.find(table.HUB_PREFIX + table.NAMES_MODEL, size)
    spec = dataclasses.replace(
        found.spec,
        settings=found.spec.settings | {"windows": True},
        input_size=max(input_size, size),
    ).quantized(quantized)
    with (strategy or tf.distribute.get_strategy()).scope():
        encoder = pretrained.first_encoder(dataclasses.replace(found, spec=spec), runtime)
    del found
    encoder.round_kernels()
    return encoder


def threshold_shift(logits: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """[1]: what to add to the `logits` [N, C] of `NameScores`, so that 0 is their threshold.

    The classes are each other's rivals, so their logits depend on how many there are. Scores
    against the background `alone` do not, and lend the logits their threshold.
    """
    return np.mean(alone - logits, keepdims=True)[0] - _PRESENT_ALONE


def scoring(scores: NameScores, windows: Features) -> Inference:
    """From rows whose `windows` are cached, to their `logits` and `alone`."""

    def score(batch: Tensors) -> Tensors:
        named = scores(tf.cast(windows.of(batch)[0], tf.float32))
        return {"logits": named["logits"], "alone": named["alone"]}

    area = windows.encoders[0].spec.image_size ** 2
    return Inference(windows.cluster, windows.load, score, 32, area)


def read_names(
    classes: Sequence[str],
    descriptions: Mapping[str, str],
    features: Features,
    rows: np.ndarray,
    runtime: Runtime,
    progress: Progress,
) -> Names:
    """Scores `rows` of the examples of `features`, whose cache keeps the work."""
    assert features.cache_dir, "The names are worth caching."
    progress.expect(_COST * len(rows))
    strategy = features.cluster.strategy
    scores = name_scores(classes, descriptions, runtime, features.cache_dir, progress, strategy)
    first = features.encoders[0].spec
    encoder = names_encoder(first.input_size, runtime, strategy, first.is_quantized)
    windows = features.by([encoder])
    windows.extract(rows, progress.scaled(_COST))
    named = scoring(scores, windows)(rows)
    shift = threshold_shift(named["logits"], named["alone"])
    scores.shift.assign(shift)
    logits = np.full(features.examples.states.shape, np.nan, np.float32)
    see_something = np.zeros(len(logits), bool)
    logits[rows], see_something[rows] = named["logits"] + shift, named["alone"].max(1) > SOMETHING
    return Names(encoder, scores, logits, see_something)
