"""Cuts a grid of patches into tiles that a transformer reads apart, and joins their tokens again.

Attention then stays inside each tile, so the cost grows with the image's area, not its square.
No tensor here has more than four axes, which every export format can transpose.
"""

import math

import keras
from keras import ops


def cut(grid: keras.KerasTensor, tiles: int) -> keras.KerasTensor:
    """[N, tiles * S, tiles * S, D] to [N * tiles * tiles, S, S, D], by image and then by row."""
    if tiles == 1:
        return grid
    side, depth = grid.shape[1] // tiles, grid.shape[3]
    strips = ops.reshape(grid, (-1, side, tiles, side * depth))
    return ops.reshape(ops.transpose(strips, (0, 2, 1, 3)), (-1, side, side, depth))


def joined(tokens: keras.KerasTensor, tiles: int) -> keras.KerasTensor:
    """The tiles' tokens [N * tiles * tiles, 1 + S * S, D] as those of whole images.

    An image's first token, its summary, is the mean of its tiles'.
    """
    if tiles == 1:
        return tokens
    side, depth = math.isqrt(tokens.shape[1] - 1), tokens.shape[2]
    summary = ops.mean(ops.reshape(tokens[:, :1], (-1, tiles**2, depth)), axis=1, keepdims=True)
    strips = ops.transpose(
        ops.reshape(tokens[:, 1:], (-1, tiles, side, side * depth)), (0, 2, 1, 3)
    )
    return ops.concatenate([summary, ops.reshape(strips, (-1, (tiles * side) ** 2, depth))], axis=1)
