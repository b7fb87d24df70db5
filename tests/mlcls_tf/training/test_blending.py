"""What the model says of photos that have none of its tags."""

import numpy as np

from mlcls_tf.training.blending import Learnt


def test_classes_that_nothing_keeps_off_empty_photos_are_named():
    def said(is_limited, states):
        learnt = Learnt([], None, {}, {}, [], None, is_limited=np.array(is_limited))
        return learnt.describe_unlimited(["person", "oven"], np.array(states))

    assert "may wrongly get person. " in said([False, True], [[1, 0], [0, 1], [0, 2]])
    assert not said([True, True], [[1, 0], [0, 1]])
    assert not said([False, True], [[1, 0], [0, 1], [0, 0]])
