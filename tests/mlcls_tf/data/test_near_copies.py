import functools
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from mlcls_tf.data import near_copies, signature, signature_matching
from tfrecords_tools.sources import demo


@functools.cache
def scene(seed, width=320, height=240):
    """Overlapping ellipses of many sizes, whose statistics are like a photo's."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (width, height), "grey")
    pen = ImageDraw.Draw(image)
    for size in np.geomspace(80, 8, width * height // 250):
        corner = random.uniform(-20, (width, height))
        box = [*corner, *(corner + size * random.uniform(0.4, 1, 2))]
        pen.ellipse(box, tuple(random.integers(220, size=3).tolist()))
    return image


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def signed(images):
    files = [each if isinstance(each, bytes) else encoded(each) for each in images]
    return signature.compute(bytes, files)


def by_pixels(signatures):
    return near_copies.families(signatures, [""] * len(signatures), [""] * len(signatures))


def watermarked(image):
    marked = image.copy()
    ImageDraw.Draw(marked).text((30, 170), "Stock photo", "white", font_size=36)
    return marked


def next_frame(image):
    frame = image.copy()
    frame.paste(image.crop((100, 60, 190, 150)), (125, 70))
    return frame.rotate(1.5, Image.Resampling.BILINEAR).crop((14, 6, 314, 231))


COPIES = {
    "re-encoded": lambda image: encoded(image, quality=25),
    "png": lambda image: encoded(image, "PNG"),
    "resized": lambda image: image.resize((128, 96)),
    "stretched": lambda image: image.resize((300, 300)),
    "mirrored": ImageOps.mirror,
    "mirrored and stretched": lambda image: ImageOps.mirror(image).resize((300, 300)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "watermarked": watermarked,
    "corner": lambda image: image.crop((96, 0, 320, 168)),
    "mirrored square": lambda image: ImageOps.mirror(image.crop((10, 20, 230, 240))),
    "next frame": next_frame,
}


@pytest.fixture(scope="module")
def originals():
    return signed(map(scene, range(12)))


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_linked_to_its_original_and_to_nothing_else(originals, kind):
    copies = signed(COPIES[kind](scene(seed)) for seed in range(6))
    assert by_pixels(np.concatenate([originals, copies])).tolist() == [*range(12), *range(6)]
    assert near_copies.copies_of(originals, copies).tolist() == [True] * 6 + [False] * 6
    assert near_copies.copies_of(copies, originals[3:]).tolist() == [False] * 3 + [True] * 3


def test_a_shared_watermark_and_frame_link_nothing():
    images = [ImageOps.expand(watermarked(scene(seed)), 20, "white") for seed in range(12)]
    assert by_pixels(signed(images)).tolist() == list(range(12))


def test_tiles_that_only_share_an_edge_are_not_linked():
    tiles = [scene(0, 1200).crop((left, 0, left + 320, 240)) for left in range(0, 880, 220)]
    assert by_pixels(signed(tiles)).tolist() == [0, 1, 2, 3]


def test_the_same_shapes_in_other_places_are_not_linked():
    files = [each.image for each in demo.generate({"train": 150}).images]
    assert by_pixels(signed(files)).tolist() == list(range(150))


def test_blank_tiny_and_flat_images_are_not_linked():
    noise = np.random.default_rng(0).integers(126, 130, (4, 64, 64), np.uint8)
    sizes = [(1, 1), (8, 8), (3000, 1), (16, 2000), (64, 48), (64, 48)]
    images = [
        *(Image.new("RGB", size, (40 * index, 9, 9)) for index, size in enumerate(sizes)),
        *(Image.linear_gradient("L").resize((side, side)) for side in (100, 200, 300)),
        *map(Image.fromarray, noise),
    ]
    signatures = signed(images)
    assert by_pixels(signatures).tolist() == list(range(len(images)))
    assert not near_copies.copies_of(signatures[:9], signatures[:9]).any()


def test_groups_bytes_and_near_copies_link_transitively(originals):
    signatures = np.concatenate([originals[:6], signed([ImageOps.mirror(scene(2))])])
    groups, digests = ["g", "g", "", "a", "", "", ""], ["a", "b", "b", "c", "d", "e", "f"]
    assert near_copies.families(signatures, groups, digests).tolist() == [0, 0, 0, 1, 2, 3, 0]


def test_no_images(originals):
    assert by_pixels(originals[:0]).tolist() == []
    assert near_copies.copies_of(originals[:0], originals).tolist() == []
    assert near_copies.copies_of(originals[:2], originals[:0]).tolist() == [False, False]


def test_two_still_shots_are_joined_without_comparing_every_pair(originals, monkeypatch):
    shots = signed([scene(20), scene(20).crop((40, 30, 300, 230))])
    compared = []
    compare = signature_matching.similarity

    def counting(first, second, pairs):
        compared.append(len(pairs))
        return compare(first, second, pairs)

    monkeypatch.setattr(signature_matching, "similarity", counting)
    frames = np.repeat(shots, 300, axis=0)
    blank = np.zeros((700, frames.shape[1]), np.uint8)
    found = by_pixels(np.concatenate([frames, originals, blank]))
    assert np.bincount(found).tolist() == [600] + [1] * 712
    assert sum(compared) < 10 * 600


def test_a_chain_of_frames_is_one_family_unless_that_is_most_of_the_images():
    pan = signed(scene(1, 1600).crop((left, 0, left + 320, 240)) for left in range(0, 1200, 10))
    blank = np.zeros((120, pan.shape[1]), np.uint8)
    assert not by_pixels(np.concatenate([pan, blank]))[:120].any()
    alone = by_pixels(pan)
    assert np.bincount(alone).max() <= 60
    assert (alone[1:] == alone[:-1]).mean() > 0.85  # It is cut into a few long runs.


def test_weak_links_cannot_swallow_a_set(monkeypatch):
    chain = np.stack([np.arange(999), np.arange(1, 1000)], axis=1)
    monkeypatch.setattr(near_copies, "links", lambda *_: (chain, np.full(999, 0.3)))
    assert np.bincount(by_pixels(np.zeros((1000, 1), np.uint8))).tolist() == [100] * 10


@given(st.lists(st.integers(0, 11), max_size=40))
def test_families_are_the_distinct_pictures_in_any_order(originals, picks):
    picks = [pick for row, pick in enumerate(picks) if picks[:row].count(pick) < 10]
    numbers = list(dict.fromkeys(picks))
    assert by_pixels(originals[picks]).tolist() == [numbers.index(pick) for pick in picks]


def test_a_signature_is_small_and_holds_neither_brightness_nor_colour():
    grey = np.asarray(scene(0).convert("L").resize((102, 76))) // 2
    dark, light = signed(encoded(Image.fromarray(each), "PNG") for each in (grey, grey + 100))
    assert len(dark) <= 1024
    assert (dark == light).mean() > 0.98
