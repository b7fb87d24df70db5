"""SigLIP 2's tokenizer and text tower. Only training runs them: a model keeps their embeddings."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import safetensors
import tensorflow as tf
import tokenizers

from mlcls_tf.encoders import siglip, weights
from mlcls_tf.runtime import arrays
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.base import cache

_BATCH = 8
_COST = 0.8  # Of one text, in `Progress`'s units.
_TABLE = "text_model.embeddings.token_embedding.weight"


class TextTower:
    """Reads the model in a folder when it first meets texts that are not in the cache."""

    def __init__(self, folder: Path, runtime: Runtime, cache_dir: Path, progress: Progress) -> None:
        self._folder, self._runtime, self._progress = folder, runtime, progress
        self._cache = cache.claim(cache_dir / "texts")
        self._file = folder / "model.safetensors"

    @property
    def scale(self) -> float:
        """What the model multiplies a cosine by, to get a logit."""
        with safetensors.safe_open(self._file, "numpy") as file:
            return float(np.exp(file.get_tensor("logit_scale")).item())

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Embeddings of length 1, float32 [N, D]."""
        key = json.dumps([str(self._file.resolve()), self._runtime.policy, list(texts)])
        path = self._cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
        try:
            return arrays.load(path)["embeddings"]
        except arrays.DamagedFileError:  # Or missing.
            embeddings = self._embed(self.token_ids(texts))
        arrays.save(path, {"embeddings": embeddings})
        return embeddings

    def token_ids(self, texts: Sequence[str]) -> np.ndarray:
        """[N, T], as in pretraining: in lower case, and padded or cut to the full length."""
        encoded = self._tokenizer.encode_batch([text.lower() for text in texts])
        return np.array([each.ids for each in encoded])

    def _embed(self, ids: np.ndarray) -> np.ndarray:
        self._progress.expect(_COST * len(ids))
        advance = self._progress.task("reading the class names", _COST)
        # The whole table of tokens is 0.8 GB, and the texts use a few hundred of its rows.
        used, places = np.unique(ids, return_inverse=True)
        with safetensors.safe_open(self._file, "numpy") as file:
            table = file.get_slice(_TABLE)
            rows = np.concatenate([table[token : token + 1] for token in used.tolist()])
        parts = []
        for start in range(0, len(ids), _BATCH):
            batch = places[start : start + _BATCH]
            # Every batch is filled up to one shape, so that the blocks are compiled once.
            tokens = rows[np.resize(batch, (_BATCH, ids.shape[1]))] + self._positions
            parts.append(self._network(tokens).numpy()[: len(batch)])
            advance(len(batch))
        embeddings = np.concatenate(parts)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    @functools.cached_property
    def _positions(self) -> np.ndarray:
        (positions,) = siglip.read_tower(self._folder, "text", "embeddings.position").values()
        return positions

    @functools.cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_buffer((self._folder / "tokenizer.json").read_bytes())
        tokenizer.enable_truncation(len(self._positions))
        tokenizer.enable_padding(length=len(self._positions))
        return tokenizer

    @functools.cached_property
    def _network(self) -> Callable[[np.ndarray], tf.Tensor]:
        """From the tokens' embeddings to the text's, which is read off the last position."""
        stored: siglip.Weights = {}
        for part in ("encoder", "final_layer_norm", "head"):
            stored |= siglip.read_tower(self._folder, "text", part)
        settings, values = siglip.read_blocks(self._folder, "text", stored, "final_layer_norm")
        tokens = keras.Input(self._positions.shape)
        blocks = keras.Model(tokens, siglip.add_blocks(tokens, settings, self._runtime))
        weights.assign(weights.named_weights(blocks), values)
        kernel, bias = stored["head.weight"].T, stored["head.bias"]
        return tf.function(lambda x: blocks(x)[:, -1] @ kernel + bias, autograph=False)
