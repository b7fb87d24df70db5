from pathlib import Path

import numpy as np
import pytest

from mlcls_tf.active import audit
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN


def test_the_order_survives_a_move_and_more_photos():
    def names(folder, count):
        photos = [Path(folder, f"{number}.jpg") for number in range(count)]
        return [int(photos[row].stem) for row in audit.audit_order(photos)]

    assert sorted(names("a", 50)) == list(range(50)) != names("a", 50)
    assert [number for number in names("b/c", 80) if number < 50] == names("a", 50)


def test_photos_of_one_name_are_shuffled_too():
    order = audit.audit_order([Path(f"{number:02}/image.jpg") for number in range(30)])
    assert order.tolist() != sorted(order)


def test_an_answer_after_a_gap_is_not_part_of_the_sample():
    asked = np.array([[1, 1], [1, 0], [1, 1], [0, 1], [1, 1]], bool)
    sample = audit.sample_states(np.full((5, 2), PRESENT, np.int8), asked)
    assert sample.tolist() == [[PRESENT, PRESENT], [PRESENT, UNKNOWN], [PRESENT, UNKNOWN]]


def test_only_classes_with_enough_answers_get_a_figure():
    states = np.full((30, 3), ABSENT, np.int8)
    states[:10, 0], states[:2, 1], states[:5, 2], states[10:, 2] = *[PRESENT] * 3, UNKNOWN
    labels = np.zeros((30, 3), bool)
    labels[2:11] = True  # For the first class, 8 hits, 2 misses and a false alarm.
    found = audit.estimate(labels.astype(float), labels, states)

    value, low, high = found.per_class[0]
    assert low < value == pytest.approx(16 / 19) == found.f1[0] and value < high < 1
    assert found.per_class[1:] == (None, None) and "1 of 3 tags" in found.note
    few = audit.estimate(labels[:19].astype(float), labels[:19], states[:19])
    assert few.map is None and few.note.startswith("Too few")


def test_near_copies_add_no_certainty():
    rng = np.random.default_rng(0)
    states, labels = rng.integers(0, 2, (25, 2)), rng.random((25, 2)) < 0.5
    once, twice, few = (
        audit.estimate(labels[rows].astype(float), labels[rows], states[rows], rows)
        for rows in (np.arange(25), np.arange(50) % 25, np.arange(50) % 10)
    )
    assert twice.photos == 25 and twice.per_class == once.per_class
    assert twice.f1 == pytest.approx(once.f1)
    assert few.photos == 10 and few.f1 is None


def test_the_interval_of_f1_holds_the_truth_about_95_times_in_100():
    rng, hits = np.random.default_rng(0), []
    for _ in range(4):
        present = rng.random((60, 100)) < 0.3
        labels = rng.random(present.shape) < np.where(present, 0.8, 0.1)
        found = audit.estimate(labels.astype(float), labels, np.where(present, PRESENT, ABSENT))
        truth = 2 * 0.24 / (0.3 + 0.24 + 0.07)
        hits += [low <= truth <= high for _, low, high in found.per_class]
    assert 0.92 < np.mean(hits) < 0.99
