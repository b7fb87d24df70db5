import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.metrics.pointing import pointing_game
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

HEIGHT, WIDTH = 100, 200


def play(points, boxes, states):
    """One (y, x) an image for every class, and boxes, all in pixels."""
    states = np.array(states, np.int8)
    peaks = np.repeat(np.divide(points, (HEIGHT, WIDTH))[:, None], states.shape[1], axis=1)
    scale = 1, WIDTH, HEIGHT, WIDTH, HEIGHT, 1
    boxes = [(np.reshape(each, (-1, 6)) / scale).astype(np.float32) for each in boxes]
    return pointing_game(peaks, boxes, np.tile((HEIGHT, WIDTH), (len(states), 1)), states)


@pytest.mark.parametrize(
    ("point", "hit"), [((30, 60), 1), ((30, 93), 1), ((30, 94), 0), ((10, 40), 1), ((9, 39), 0)]
)
def test_the_tolerance_is_a_circle_of_fifteen_pixels(point, hit):
    assert play([point], [[0, 50, 20, 80, 40, 0]], [[PRESENT]]) == [hit]


@given(st.floats(0, 60), st.floats(20, 110))
def test_a_hit_is_a_box_pixel_inside_the_circle(y, x):
    rows, columns = np.mgrid[20:40, 50:80]
    expected = (np.hypot(rows - y, columns - x) < 15).any()
    assert play([(y, x)], [[0, 50, 20, 80, 40, 0]], [[PRESENT]]) == [expected]


def test_which_images_are_played():
    here, far = (0, 0, 20, 20), (150, 50, 200, 100)
    boxes = [
        [(0, *here, 0), (0, *here, 0), (1, *far, 0)],  # Two boxes hit count once.
        [(0, *far, 0), (0, *here, 1)],  # A difficult box can be hit.
        [(0, *far, 0)],
        [(0, *far, 1)],  # Only difficult: not played.
        [],  # Present without a box: not played.
    ]
    states = [[PRESENT, PRESENT, PRESENT]] + [
        [state, ABSENT, ABSENT] for state in (PRESENT, PRESENT, UNKNOWN, PRESENT)
    ]
    np.testing.assert_allclose(play([(10, 10)] * 5, boxes, states), [2 / 3, 0, np.nan])
