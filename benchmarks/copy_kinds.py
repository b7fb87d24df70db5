"""The kinds of near copy that `benchmarks.near_copies` makes of a photo."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

Random = np.random.Generator


def jpeg(image: Image.Image, quality: int = 85) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def crop(image: Image.Image, random: Random, across: float, down: float) -> Image.Image:
    """Keeps these shares of the width and height, at a random place."""
    width, height = round(image.width * across), round(image.height * down)
    left = int(random.integers(image.width - width + 1))
    top = int(random.integers(image.height - height + 1))
    return image.crop((left, top, left + width, top + height))


def watermark(image: Image.Image, random: Random) -> Image.Image:
    marked = image.copy()
    place = 0.1 * image.width, random.uniform(0.1, 0.85) * image.height
    pen = ImageDraw.Draw(marked, "RGBA")
    pen.text(place, "Stock photo 2041", (255, 255, 255, 200), font_size=image.width / 11)
    return marked


def next_frame(image: Image.Image, random: Random) -> Image.Image:
    """The camera shifts and turns a little, and a sixth of the picture moves on its own."""
    frame = image.copy()
    left, top = (random.uniform(0.1, 0.5, 2) * image.size).astype(int).tolist()
    part = image.crop((left, top, left + image.width * 2 // 5, top + image.height * 2 // 5))
    frame.paste(part, (left + image.width // 15, top + image.height // 40))
    return crop(frame.rotate(random.uniform(-2, 2), Image.Resampling.BILINEAR), random, 0.92, 0.92)


def everything(image: Image.Image, random: Random) -> Image.Image:
    part = ImageOps.scale(ImageOps.mirror(crop(image, random, 0.8, 0.8)), 0.6)
    return ImageEnhance.Brightness(part).enhance(1.15)


KINDS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    "JPEG quality 30": lambda image, _: Image.open(io.BytesIO(jpeg(image, 30))),
    "Resized to 40%": lambda image, _: ImageOps.scale(image, 0.4),
    "Stretched to a square": lambda image, _: image.resize((416, 416)),
    "Mirrored": lambda image, _: ImageOps.mirror(image),
    "20% brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.2),
    "Watermarked": watermark,
    "Cropped to 90%": lambda image, random: crop(image, random, 0.9, 0.9),
    "Cropped to 80%": lambda image, random: crop(image, random, 0.8, 0.8),
    "Cropped to 70%": lambda image, random: crop(image, random, 0.7, 0.7),
    "Cropped to 60%": lambda image, random: crop(image, random, 0.6, 0.6),
    "Width cropped to 65%": lambda image, random: crop(image, random, 0.65, 1),
    "Next video frame": next_frame,
    "Cropped, mirrored, resized and brighter": everything,
}
