import io

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mlcls_tf.data import augmentation, cached, pixels
from mlcls_tf.data.augmentation import View
from tfrecords_tools.annotated import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.reading import Records


def pngs(*masks):
    buffers = [io.BytesIO() for _ in masks]
    for mask, buffer in zip(masks, buffers, strict=True):
        Image.fromarray(mask.astype(np.uint8)).save(buffer, "PNG")
    return tf.constant([buffer.getvalue() for buffer in buffers])


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 6), st.integers(0, 10**6))
def test_a_target_is_the_area_average_of_the_same_view_as_the_image(height, width, grid, seed):
    mask = np.random.default_rng(seed).integers(0, 3, (height, width))
    view = augmentation.random_view([seed, 0], 0.2, True)
    window = augmentation.crop(tf.constant(mask[..., None]), view).numpy()[..., 0]
    # With each pixel cut in grid x grid parts, every cell holds a whole number of them.
    parts = np.kron(window, np.ones((grid, grid)))
    expected = parts.reshape(grid, len(window), grid, -1).mean(axis=(1, 3))
    targets, kept = augmentation.mask_targets(pngs(mask), view, grid)
    np.testing.assert_allclose(targets[0], expected, atol=1e-4)
    np.testing.assert_allclose(kept[0], window.sum() / max(mask.sum(), 1), atol=1e-4)


@given(st.integers(0, 10**6), st.floats(0.05, 1))
def test_views_stay_inside_and_keep_enough(seed, min_area):
    top, left, bottom, right, flip = map(
        float, augmentation.random_view([seed, 1], min_area, False)
    )
    assert 0 <= top < bottom <= 1 + 1e-6 and 0 <= left < right <= 1 + 1e-6
    assert (bottom - top) * (right - left) >= min_area - 1e-5
    assert not flip


def test_crop_by_hand():
    image = tf.reshape(tf.range(8), [2, 4, 1])
    found = augmentation.crop(image, View(0.5, 0.25, 1.0, 1.0, True))
    assert found.numpy().ravel().tolist() == [7, 6, 5]


def test_one_pixel_does_not_vanish():
    mask = np.zeros((300, 400))
    mask[10, 390] = 1
    targets, _ = augmentation.mask_targets(pngs(mask), View(), 2)
    np.testing.assert_allclose(targets[0], [[0, 1 / (150 * 200)], [0, 0]], rtol=1e-4)


def test_states_follow_what_the_crop_leaves():
    states = tf.constant([PRESENT, PRESENT, PRESENT, UNKNOWN, PRESENT, ABSENT])
    found = augmentation.states_after_crop(states, tf.range(4), tf.constant([0, 0.2, 0.25, 0.9]))
    assert found.numpy().tolist() == [ABSENT, UNKNOWN, PRESENT, UNKNOWN, PRESENT, ABSENT]


def test_batches_follow_from_their_keys_alone(tiny_records):
    load = tf.function(
        pixels.augmented(Records(tiny_records).examples("train"), 32, 4, 0.3, True, 0)
    )
    first, second = (
        load(tf.constant(keys, tf.int64)) for keys in ([[3, 1], [3, 2]], [[0, 0], [3, 1]])
    )
    for name in first:
        np.testing.assert_array_equal(first[name][0], second[name][1])
    assert not np.array_equal(first["inputs"][0], first["inputs"][1])


def test_cached_targets_match_the_boxes_and_mirror_with_the_view(tiny_records):
    examples = Records(tiny_records).examples("train")
    row = next(row for row, boxes in enumerate(examples.boxes) if len(boxes) == 1)
    label, xmin, ymin, xmax, ymax, _ = examples.boxes[row][0]
    load = cached.with_targets(pixels.whole_images(examples, 32), examples, 8, views=2)
    batch = {
        name: each.numpy()
        for name, each in load(tf.constant([[row, 0], [row, 1]], tf.int64)).items()
    }
    assert np.flatnonzero(batch["boxed"][0]).tolist() == [label]
    np.testing.assert_allclose(
        batch["masks"][0].sum() / 64, (xmax - xmin) * (ymax - ymin), rtol=0.1
    )
    for name in ("inputs", "masks"):
        np.testing.assert_array_equal(batch[name][1], batch[name][0][:, ::-1])


def test_label_sequences_put_the_rarest_first_by_training_rows_alone():
    states = np.array([[1, 1, 1], [1, 0, 1], [1, 2, 0], [0, 1, 0], [0, 1, 0], [0, 1, 0]])
    found = cached.label_sequences(states, np.arange(3))
    assert found[:4].tolist() == [[1, 2, 0, 3], [2, 0, 3, 3], [0, 3, 3, 3], [1, 3, 3, 3]]
