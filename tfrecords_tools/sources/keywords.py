"""The keywords that photo managers write: XMP or IPTC in the photo, or an XMP sidecar."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import pillow_heif
from PIL import Image, ImageFile, IptcImagePlugin

from tfrecords_tools.sources.annotated import Dataset
from tfrecords_tools.sources.class_list import read_classes
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.photos import photos_and_others, unlabelled
from tfrecords_tools.sources.sidecars import sidecars_of
from tfrecords_tools.sources.vocabulary import class_key
from tfrecords_tools.sources.xml_files import parse_xml, read_xml
from tfrecords_tools.sources.xmp import Packet

_IPTC_KEYWORDS, _IPTC_CHARSET, _IPTC_UTF8 = (2, 25), (1, 90), b"\x1b%G"


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads the folder. With --classes, keywords that are none of them are left out."""
    findings = Findings()
    photos, others = photos_and_others(source)
    sidecars = sidecars_of(photos, (path for path in others if path.suffix.lower() == ".xmp"))
    wanted = set(map(class_key, read_classes(options.classes)))
    images = []
    for photo, image in zip(photos, unlabelled(source, photos), strict=True):
        with findings.collecting():
            keywords = keywords_of(photo, sidecars.get(photo))
            present = [name for name in keywords if not wanted or class_key(name) in wanted]
            for name in sorted(set(keywords).difference(present)):
                findings.repair("keyword that is not in --classes, left out", name)
            for _ in filter(keywords.get, present):
                findings.repair(
                    "model-labelled keyword, which predict wrote and nobody changed", photo
                )
            # Most photos of a library were never tagged, so no keywords says nothing.
            labelled = bool(keywords) or options.blank_labels == "absent"
            if not keywords:
                state = "absent" if labelled else "unknown"
                findings.repair(f"photo without keywords, every class {state}", photo)
            images.append(dataclasses.replace(image, present=tuple(present), labelled=labelled))
    return Dataset.of(images, findings, sidecars.values())


def keywords_of(photo: Path, sidecar: Path | None) -> dict[str, bool]:
    """The sidecar's keywords if it lists any, else the photo's XMP keywords, else its IPTC ones.

    With each comes whether it is a model's prediction that nobody has changed.
    """
    packet = Packet(read_xml(sidecar)) if sidecar else None
    if packet is None or (keywords := packet.keywords()) is None:
        packet, iptc = embedded(photo)
        if packet is None:
            return dict.fromkeys(iptc, False)
        keywords = packet.keywords() or []
    predicted = packet.model_keywords()
    own = _tidied(name for name in keywords if name not in predicted)
    return dict.fromkeys(own, False) | dict.fromkeys(predicted, True)


def embedded(photo: Path) -> tuple[Packet | None, list[str]]:
    """The photo's XMP packet if that has a field for keywords, and its IPTC keywords."""
    try:
        with _open_header(photo) as image:
            data, iptc = image.info.get("xmp"), IptcImagePlugin.getiptcinfo(image) or {}
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError):
        return None, []  # The format has no keywords, or the file is damaged, which decoding tells.
    encoding = "utf-8" if iptc.get(_IPTC_CHARSET) == _IPTC_UTF8 else "cp1252"
    values = iptc.get(_IPTC_KEYWORDS) or []
    values = [values] if isinstance(values, bytes) else values
    keywords = list(_tidied(value.decode(encoding, "replace") for value in values if value))
    if not data:
        return None, keywords
    data = data.encode() if isinstance(data, str) else data
    packet = Packet(parse_xml(data.rstrip(b"\0"), f"{photo}, its XMP packet"))
    return None if packet.keywords() is None else packet, keywords


def _open_header(photo: Path) -> ImageFile.ImageFile:
    if not photo.is_file():
        raise FileNotFoundError(photo)
    if photo.suffix.lower() in (".heic", ".heif"):
        return pillow_heif.HeifImageFile(photo)
    return Image.open(photo, formats=("JPEG", "PNG", "WEBP", "TIFF", "AVIF"))


def _tidied(keywords: Iterable[str]) -> Iterator[str]:
    # Some programs put the whole list into one keyword, with semicolons.
    names = (name.strip("\0").strip() for text in keywords for name in text.split(";"))
    return filter(None, names)
