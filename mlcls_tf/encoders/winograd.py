"""Winograd's 3x3 convolution, after Lavin and Gray (2016): fewer products than the direct method.

A tile of 4x4 outputs takes a quarter of the multiplications, and needs float32's digits. One of 2x2
takes 4/9 of them, and in bfloat16 is nearly as exact as the direct method.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class _Transforms(NamedTuple):
    """In one dimension, `output @ ((image @ x) * (kernel @ k))` convolves a tile `x` with `k`."""

    image: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


def _transforms(points: list[int]) -> _Transforms:
    """Toom and Cook's, from evaluating polynomials at `points` and at infinity."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Scaled to whole numbers, which any dtype holds exactly.
    gains = [[np.prod([at - other for other in points if other != at])] for at in points] + [[1]]
    image = np.round(np.linalg.inv(evaluate(len(points) + 1)).T * gains)
    return _Transforms(image, evaluate(3) / gains, evaluate(len(points) - 1).T)


_SMALL, _LARGE = _transforms([0, 1, -1]), _transforms([0, 1, -1, 2, -2])


def winograd(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """Convolves [N, S, S, D] with "same" padding. The gradients take as few products."""
    matrices = _LARGE if images.dtype == tf.float32 else _SMALL
    tiling, mirrored = (
        _Tiling(images.shape[1], len(matrices.output), dilation, step) for step in (1, -1)
    )

    @tf.custom_gradient
    def forward(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        tiles = _transform(matrices.image, tiling.cut(images, margin=1))
        weights = _transform(matrices.kernel, tf.reshape(kernel, [9, *kernel.shape[2:]]))

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # Turning the image over, and not the kernel, lets `weights` serve again.
            turned = _transform(matrices.image, mirrored.cut(upstream, margin=1))
            pixels = _transform(matrices.output, tf.matmul(turned, weights, transpose_b=True))
            spread = _transform(matrices.output.T, tiling.cut(upstream, margin=0))
            taps = _transform(matrices.kernel.T, tf.matmul(tiles, spread, transpose_a=True))
            return mirrored.join(pixels), tf.reshape(taps, kernel.shape)

        return tiling.join(_transform(matrices.output, tiles @ weights)), backward

    return forward(images, kernel)


def _transform(matrix: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Applies a matrix along both sides of a tile, whose pixels are the first of three axes."""
    square = tf.constant(np.kron(matrix, matrix), values.dtype)
    rows, depth = tf.shape(values)[1], values.shape[2]
    flat = square @ tf.reshape(values, [square.shape[1], rows * depth])
    return tf.reshape(flat, [square.shape[0], rows, depth])


class _Tiling:
    """Covers a square of `side` pixels with tiles of `size`, whose pixels lie `dilation` apart.

    With a `step` of -1, it reads and writes the square from the far corner.
    """

    def __init__(self, side: int, size: int, dilation: int, step: int) -> None:
        self._side, self._size, self._dilation, self._step = side, size, dilation, step
        self._starts = np.array([at for at in range(side) if at % (size * dilation) < dilation])

    def cut(self, images: tf.Tensor, margin: int) -> tf.Tensor:
        """[N, S, S, D] to [pixel of a tile and its margin, N * tiles, D]."""
        batch, depth, width = tf.shape(images)[0], images.shape[3], self._size + 2 * margin
        lines = (self._dilation * np.arange(width)[:, None] + self._starts).astype(np.int32)
        span = int(lines.max()) + 1
        padding = [margin * self._dilation, span - self._side - margin * self._dilation]
        if self._step < 0:
            lines, padding = span - 1 - lines, padding[::-1]
        padded = tf.reshape(tf.pad(images, [[0, 0], padding, padding, [0, 0]]), [-1, depth])
        pixels = lines[:, None, None, :, None] * span + lines[None, :, None, None, :]
        tiles = tf.gather(padded, tf.range(batch)[:, None, None] * span**2 + pixels)
        return tf.reshape(tiles, [width**2, batch * len(self._starts) ** 2, depth])

    def join(self, tiles: tf.Tensor) -> tf.Tensor:
        """The inverse of `cut` without a margin."""
        size, dilation, count = self._size, self._dilation, len(self._starts)
        total, depth = tf.shape(tiles)[1], tiles.shape[2]
        at = np.arange(self._side, dtype=np.int32)[:: self._step]
        within, tile = at // dilation % size, at // (size * dilation) * dilation + at % dilation
        rows = total * (within[:, None] * size + within) + (tile[:, None] * count + tile)
        firsts = tf.range(0, total, count**2)[:, None, None]
        images = tf.gather(tf.reshape(tiles, [-1, depth]), firsts + rows)
        return tf.ensure_shape(images, [None, self._side, self._side, depth])
