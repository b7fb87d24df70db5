import numpy as np
from PIL import Image

from tfrecords_tools.images.drawing import overlay


def test_the_map_covers_the_whole_picture_and_glows_where_it_is_hot():
    heat = np.array([[0, np.nan], [0, 1.5]])
    pixels = np.asarray(overlay(Image.new("L", (40, 20), 100), heat))
    assert pixels.shape == (20, 40, 3)
    assert pixels[0, 0].tolist() == pixels[0, -1].tolist() == [56, 54, 74]
    np.testing.assert_allclose(pixels[-1, -1], [177.5, 170, 115], atol=0.5)
    assert (np.diff(pixels[-1] @ [0.3, 0.59, 0.11]) >= 0).all()
