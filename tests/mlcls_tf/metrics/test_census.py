import numpy as np
import pytest

from mlcls_tf.metrics.census import check_learnable, describe_labels, likely_typos
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN


def one_tag_each(*counts):
    return np.eye(len(counts), dtype=np.int8).repeat(counts, axis=0)


def test_the_lines_name_each_kind_of_trouble():
    train = np.column_stack([one_tag_each(9, 1, 20, 0), np.ones(30, np.int8)])
    classes = ["chair", "chairs", "dog", "fox", "photo"]
    lines = describe_labels(classes, train, np.arange(30), np.arange(7, 30))
    counts, unseen, constant, rare, unjudged, typos = lines.splitlines()
    assert counts.endswith(": photo (30), dog (20), chair (9), chairs (1).")
    assert unseen.endswith(": fox.") and constant.endswith(": photo (30).")
    assert rare.endswith(": chairs (1).") and unjudged.endswith(": chair.")
    assert typos.endswith(": 'chairs' (1 image) beside 'chair' (9).")


def test_copies_of_one_photo_hide_neither_a_rare_tag_nor_a_typo():
    states, rows = one_tag_each(60, 60, 6), np.arange(126)
    lines = describe_labels(["dog", "people", "peolpe"], states, rows, rows, rows // 6)
    counts, rare, typos = lines.splitlines()
    assert counts.endswith(": dog (60), people (60), peolpe (6).")
    assert rare.endswith("near copies as one: peolpe (1).")
    assert typos.endswith(": 'peolpe' (6 images) beside 'people' (60).")


def test_sound_labels_get_one_short_line_however_many_classes():
    states, rows = one_tag_each(*[6] * 300), np.arange(1800)
    lines = describe_labels([f"class_{n:03}" for n in range(300)], states, rows, rows)
    assert "\n" not in lines and lines.endswith("and 260 more.")


@pytest.mark.parametrize(
    ("common", "rare", "count", "expected"),
    [
        ("cat", "cats", 15, True),
        ("puppies", "puppy", 3, True),
        ("dining table", "dining_table", 15, True),
        ("bicycle", "bicylce", 1, True),
        ("person", "persn", 2, True),
        ("horse", "house", 15, False),
        ("cat", "car", 1, False),
        ("grade 1", "grade 2", 1, False),
        ("grade 1", "grade 11", 1, False),
        ("vitamin a", "vitamin b", 1, False),
        ("female", "male", 1, False),
        ("黑猫", "白猫", 1, False),
    ],
)
def test_typos(common, rare, count, expected):
    assert likely_typos([rare, common], one_tag_each(count, 20)) == [(0, 1)] * expected


def test_names_on_one_image_are_different_tags():
    states = one_tag_each(1, 20)
    states[0, 1] = PRESENT
    assert not likely_typos(["house", "horse"], states)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([[PRESENT, ABSENT]] * 4, "known to lack cat,"),
        ([[PRESENT, UNKNOWN], [UNKNOWN, PRESENT]], "known to lack cat, dog,"),
        ([[ABSENT, UNKNOWN]] * 4, "no training image has a tag"),
    ],
)
def test_labels_that_teach_nothing_are_refused(states, message):
    with pytest.raises(UserError, match=message):
        check_learnable(["cat", "dog"], np.int8(states))
    check_learnable(["cat", "dog"], np.int8([*states, [PRESENT, ABSENT], [ABSENT, ABSENT]]))
