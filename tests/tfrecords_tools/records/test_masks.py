import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfrecords_tools.records.masks import encode_masks, rasterize


def test_overlapping_instances_add_up_per_class():
    boxes = np.array(
        [[2, 0, 0, 0.5, 1, 0], [0, 0.75, 0.5, 1, 1, 0], [2, 0.25, 0, 0.75, 0.5, 1]], np.float32
    )
    masks = encode_masks(boxes, 2, 4)
    decoded = {key: np.asarray(Image.open(io.BytesIO(png))).tolist() for key, png in masks.items()}
    assert list(decoded.items()) == [
        (0, [[0, 0, 0, 0], [0, 0, 0, 1]]),
        (2, [[1, 2, 1, 0], [1, 1, 0, 0]]),
    ]


def test_the_sum_saturates():
    assert rasterize(np.tile([0, 0, 0.5, 1], (300, 1)), 1, 2).tolist() == [[255, 0]]


@given(st.floats(0, 0.9999), st.floats(0, 0.9999))
def test_a_tiny_box_covers_one_pixel(x, y):
    mask = rasterize(np.array([[x, y, x + 1e-4, y + 1e-4]]), 7, 9)
    ((row, column),) = np.argwhere(mask)
    assert abs(row + 0.5 - y * 7) < 0.51
    assert abs(column + 0.5 - x * 9) < 0.51


@given(st.integers(0, 498), st.integers(1, 500))
def test_whole_pixel_boxes_survive_float32(left, length):
    right = min(left + length, 499)
    mask = rasterize(np.array([[left / 499, 0, right / 499, 1]], np.float32), 1, 499)
    assert np.flatnonzero(mask).tolist() == list(range(left, right))
