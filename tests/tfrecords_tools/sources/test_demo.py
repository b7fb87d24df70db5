import io

import numpy as np
from PIL import Image

from tfrecords_tools.sources import demo


def pictures(sizes, seed=0):
    return [image.image for image in demo.generate(sizes, seed).images]


def test_pictures_depend_only_on_seed_split_and_number():
    both = pictures({"train": 3, "test": 2})
    assert len(set(both + pictures({"train": 3}, seed=1))) == 8
    assert pictures({"test": 2}) == both[3:]


def test_boxes_hold_the_coloured_shapes_and_nothing_else_is_coloured():
    labels = set()
    for image in demo.generate({"train": 30}).images:
        hsv = np.asarray(Image.open(io.BytesIO(image.image)).convert("HSV"))
        coloured = hsv[..., 1] > 150
        outside = coloured.copy()
        for box in image.boxes:
            x0, y0, x1, y1 = (round(96 * v) for v in (box.xmin, box.ymin, box.xmax, box.ymax))
            assert coloured[y0:y1, x0:x1].mean() > 0.3
            outside[max(y0 - 2, 0) : y1 + 2, max(x0 - 2, 0) : x1 + 2] = False
            labels.add(box.label)
        assert outside.sum() <= 3
    assert labels == set(demo.CLASSES)
