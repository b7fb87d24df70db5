import io
import types

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mlcls_tf.data import augmentation, cached, pixels, targets
from tfrecords_tools.reading import Records
from tfrecords_tools.records.masks import encode_masks
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN


def one_example(states, size, boxes):
    boxes = np.array([[*box, 0] for box in boxes], np.float32)
    return types.SimpleNamespace(states=np.array([states]), sizes=np.array([size]), boxes=[boxes])


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 6), st.integers(0, 10**6))
def test_a_target_is_the_area_average_of_the_same_crop_of_the_stored_mask(
    height, width, grid, seed
):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.random((5, 2, 2)), axis=1).reshape(5, 4)
    examples = one_example([PRESENT] * 3, (height, width), np.c_[[0, 2, 2, 0, 2], corners])
    crops = augmentation.snapped(
        augmentation.random_crops(rng.random((1, 5)), 0.2, True, True), examples.sizes
    )
    states, masks, boxed = targets.compute(examples, [0], crops, grid)
    assert boxed.tolist() == [[True, False, True]] and not masks[..., 1].any()
    for label, png in encode_masks(examples.boxes[0], height, width).items():
        mask = np.asarray(Image.open(io.BytesIO(png)))
        window = augmentation.cut_out(tf.constant(mask[..., None]), crops[0]).numpy()[..., 0]
        # With each pixel cut in grid x grid parts, every cell holds a whole number of them.
        parts = np.kron(window, np.ones((grid, grid)))
        expected = parts.reshape(grid, len(window), grid, -1).mean(axis=(1, 3))
        np.testing.assert_allclose(masks[0, :, :, label], expected, atol=1e-4)
        kept = window.sum() / mask.sum()
        assert states[0, label] == (PRESENT if kept >= 0.25 else UNKNOWN if kept else ABSENT)


@given(st.integers(0, 10**6), st.floats(0.05, 1))
def test_crops_stay_inside_and_keep_enough(seed, min_area):
    draws = np.random.default_rng(seed).random((1, 5))
    top, left, bottom, right, flip = augmentation.random_crops(draws, min_area, False)[0]
    assert 0 <= top < bottom <= 1 + 1e-6 and 0 <= left < right <= 1 + 1e-6
    assert (bottom - top) * (right - left) >= min_area - 1e-5
    assert not flip


def test_crop_by_hand():
    image = tf.reshape(tf.range(8), [2, 4, 1])
    found = augmentation.cut_out(image, tf.constant([0.5, 0.25, 1, 1, 1]))
    assert found.numpy().ravel().tolist() == [7, 6, 5]
    turned = augmentation.cut_out(image, tf.constant([0, 0.5, 1, 1, 2]))
    assert turned.numpy()[..., 0].tolist() == [[3, 7], [2, 6]]


def test_turns_give_every_orientation_equally_often_and_mirror_only_with_flips():
    draws = np.tile(np.arange(0.5, 16)[:, None] / 16, 5)
    for flips, expected in [(True, [2] * 8), (False, [4, 0] * 4)]:
        orientations = augmentation.random_crops(draws, 0.5, flips, turns=True)[:, 4]
        assert np.bincount(orientations.astype(int), minlength=8).tolist() == expected


def test_one_pixel_does_not_vanish():
    examples = one_example([PRESENT], (300, 400), [[0, 0.99, 0.01, 0.9901, 0.0101]])
    _, masks, _ = targets.compute(examples, [0], augmentation.whole_crops(np.zeros(1)), 2)
    np.testing.assert_allclose(masks[0, :, :, 0], [[0, 1 / (150 * 200)], [0, 0]], rtol=1e-4)


def test_states_follow_what_the_crop_leaves():
    spans = [(0.6, 0.9), (0.4, 0.9), (0.4, 0.8), (0, 0.55)]  # The left half is kept.
    boxes = [[label, left, 0, right, 1] for label, (left, right) in enumerate(spans)]
    examples = one_example([PRESENT, PRESENT, PRESENT, UNKNOWN, PRESENT, ABSENT], (9, 100), boxes)
    states, _, _ = targets.compute(examples, [0], np.array([[0, 0, 1, 0.5, 0]]), 1)
    assert states.tolist() == [[ABSENT, UNKNOWN, PRESENT, UNKNOWN, PRESENT, ABSENT]]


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


def test_cached_targets_match_the_boxes_and_mirror_with_the_crop(tiny_records):
    examples = Records(tiny_records).examples("train")
    row = next(row for row, boxes in enumerate(examples.boxes) if len(boxes) == 1)
    label, xmin, ymin, xmax, ymax, _ = examples.boxes[row][0]
    keys, crops = tf.constant([[row, 0], [row, 1]], tf.int64), augmentation.whole_crops([0, 1])
    loaded = pixels.whole_images(examples, 32)(keys) | targets.load(examples, keys[:, 0], crops, 8)
    batch = {name: each.numpy() for name, each in loaded.items()}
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
