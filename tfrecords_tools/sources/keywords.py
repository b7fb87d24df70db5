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
from tfrecords_tools.sources.xml_files import Element, parse_xml, read_xml

# The first of these that a packet has is read. Each is given with what separates the levels of a
# nested keyword there, of which the last is the tag.
_FIELDS = {
    "{http://purl.org/dc/elements/1.1/}subject": None,
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject": "|",
    "{http://www.digikam.org/ns/1.0/}TagsList": "/",
}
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
            # Most photos of a library were never tagged, so no keywords says nothing.
            labelled = bool(keywords) or options.blank_labels == "absent"
            if not keywords:
                state = "absent" if labelled else "unknown"
                findings.repair(f"photo without keywords, every class {state}", photo)
            images.append(dataclasses.replace(image, present=tuple(present), labelled=labelled))
    return Dataset.of(images, findings, sidecars.values())


def keywords_of(photo: Path, sidecar: Path | None) -> list[str]:
    """The sidecar's keywords if it lists any, else the photo's XMP keywords, else its IPTC ones."""
    if sidecar and (keywords := _xmp_keywords(read_xml(sidecar))) is not None:
        return keywords
    try:
        with _open_header(photo) as image:
            packet, iptc = image.info.get("xmp"), IptcImagePlugin.getiptcinfo(image) or {}
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError):
        return []  # The format has no keywords, or the file is damaged, which conversion reports.
    if packet:
        packet = packet.encode() if isinstance(packet, str) else packet
        keywords = _xmp_keywords(parse_xml(packet.rstrip(b"\0"), f"{photo}, its XMP packet"))
        if keywords is not None:
            return keywords
    encoding = "utf-8" if iptc.get(_IPTC_CHARSET) == _IPTC_UTF8 else "cp1252"
    values = iptc.get(_IPTC_KEYWORDS) or []
    values = [values] if isinstance(values, bytes) else values
    return list(_tidied(value.decode(encoding, "replace") for value in values if value))


def _open_header(photo: Path) -> ImageFile.ImageFile:
    if not photo.is_file():
        raise FileNotFoundError(photo)
    if photo.suffix.lower() in (".heic", ".heif"):
        return pillow_heif.HeifImageFile(photo)
    return Image.open(photo, formats=("JPEG", "PNG", "WEBP", "TIFF", "AVIF"))


def _xmp_keywords(root: Element) -> list[str] | None:
    """None if the packet has no field for keywords, as one that holds only a rating has not."""
    for field, separator in _FIELDS.items():
        if (element := next(root.iter(field), None)) is not None:
            paths = (text.strip() for text in element.itertext())
            return list(_tidied(path.split(separator)[-1] if separator else path for path in paths))
    return None


def _tidied(keywords: Iterable[str]) -> Iterator[str]:
    # Some programs put the whole list into one keyword, with semicolons.
    names = (name.strip("\0").strip() for text in keywords for name in text.split(";"))
    return filter(None, names)
