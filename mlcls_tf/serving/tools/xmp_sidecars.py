"""Predicted tags as keywords in an XMP file beside each photo."""

import collections
import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from lxml import etree

from mlcls_tf.serving.disk_index import DiskIndex
from mlcls_tf.serving.rows import Tags
from mlcls_tf.serving.tools.job import Job, Writer
from tfrecords_tools.base import files, limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import keywords, listing, xmp
from tfrecords_tools.sources.image_names import folded
from tfrecords_tools.sources.xml_files import parse_xml
from tfrecords_tools.sources.xmp import Packet

_RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf"}
    | {".rw2", ".rwl", ".srw", ".x3f"}
)
_EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{xmp.NAMESPACES["rdf"]}"/></x:xmpmeta>
<?xpacket end="w"?>""".encode()


@contextlib.contextmanager
def writer(job: Job) -> Iterator[Writer]:
    """Each photo's sidecar is written at once. One that cannot be raises a `UserError`."""
    listed = DiskIndex()
    counts: collections.Counter[bool] = collections.Counter()

    def write(photo: Path, found: Tags) -> None:
        target = photo
        try:
            target, start = _sidecar(photo, listed)
            counts[_update(photo, target, start, found.labels)] += 1
        except OSError as error:
            raise UserError(f"{target}: {error.strerror}.") from error

    yield write
    job.say(f"Sidecars: {counts[True]:,} written; {counts[False]:,} photos needed no change.")


def retag(packet: Packet, labels: Sequence[str]) -> bool:
    """Puts `labels` in place of a model's earlier keywords. Returns whether anything changed."""
    ours, dropped = packet.model_keywords(), packet.dropped()
    theirs = [name for name in packet.anywhere().values() if name not in ours]
    decided = {
        xmp.key(name): name for name in (*(packet.get(xmp.DECIDED) or ()), *dropped, *theirs)
    }
    added = [name for name in ours if name in labels]
    added += [name for name in labels if name not in ours and xmp.key(name) not in decided]
    # What a person removed from one field is removed from the others too, if a model added it.
    withdrawn = [name for name in packet.get(xmp.ADDED) or () if name in ours or name in dropped]

    changed = False
    for field in xmp.SEPARATORS:
        gone = {xmp.entry(field, [name]) for name in withdrawn if name not in added}
        kept = [text for text in packet.get(field) or () if text not in gone]
        new = [xmp.entry(field, [name]) for name in added if name not in ours]
        changed |= packet.put(field, kept + new)
    after = packet.anywhere()
    record = {
        xmp.ADDED: added,
        xmp.LISTED: packet.listed() + [name for name in dropped if xmp.key(name) in after],
        xmp.DECIDED: list(decided.values()),
    }
    for field, names in record.items():
        if set(names) != set(packet.get(field) or ()):
            changed |= packet.put(field, names)
    return changed


def fill_fields(packet: Packet, source: Packet) -> None:
    """Gives each keyword field that `packet` lacks the keywords of `source`, which may be itself.

    A program reads only the first field that it finds, and the sidecar's before the photo's. A new
    field with a model's keywords alone would therefore hide the person's.
    """
    nested = next((each for each in (xmp.TAGS_LIST, xmp.HIERARCHY) if source.get(each)), None)
    paths = [xmp.levels(nested, text) for text in source.get(nested) or ()] if nested else []
    covered = {xmp.key(level) for path in paths for level in path}
    paths += [[name] for each, name in source.anywhere().items() if each not in covered]
    for field in xmp.SEPARATORS:
        if not packet.get(field):
            packet.put(field, source.get(field) or [xmp.entry(field, path) for path in paths])


def _update(photo: Path, target: Path, start: Path | None, labels: Sequence[str]) -> bool:
    """Writes `target` as `start` with the labels, unless there is nothing to add or take back."""
    before = limits.read_annotation(start, limits.MAX_XML_BYTES) if start else _EMPTY
    packet = Packet(parse_xml(before, start, whole=True))
    if not packet.is_xmp:
        raise UserError(f"{start}: it is XML, but not XMP.")
    if not packet.has_record:
        source = packet if packet.keywords() is not None else _embedded(photo)
        if set(map(xmp.key, labels)) <= set(source.anywhere()):
            return False
        fill_fields(packet, source)
    if not retag(packet, labels):
        return False
    if not start:
        etree.indent(packet.root, " ")
    exists = start == target
    if exists and not os.access(target, os.W_OK):
        raise UserError(f"{target}: it is read-only.")
    # A durable replacement lists the folder each time, which is too slow for thousands of photos.
    with files.replacing(target.resolve() if exists else target, durable=False) as scratch:
        with scratch.open("wb") as file:
            file.write(etree.tostring(packet.root.getroottree(), encoding="utf-8") + b"\n")
            if exists:  # It may hold a person's work, which must outlast a power cut.
                file.flush()
                os.fsync(file.fileno())
                shutil.copymode(target, scratch)
        if target.read_bytes() != before if exists else os.path.lexists(target):
            raise UserError(f"{target}: another program wrote it meanwhile. Run this again.")
    return True


def _embedded(photo: Path) -> Packet:
    packet, iptc = keywords.embedded(photo)
    if packet is None:
        packet = Packet(parse_xml(_EMPTY, photo))
        try:
            packet.put(xmp.SUBJECT, iptc)
        except ValueError:
            raise UserError(f"{photo}: its IPTC keywords have control characters.") from None
    return packet


def _sidecar(photo: Path, listed: DiskIndex) -> tuple[Path, Path | None]:
    """The file to write, and the existing one to start from.

    `a.jpg.xmp` is the name that digiKam and Immich look for first. Lightroom reads only `a.xmp`,
    and only for a raw file. That name is not written if it would stand for two of our photos.
    """
    namesakes = _with_stem(photo.parent, photo.stem, listed)
    own, shared = (
        [path for path in paths if path.suffix.lower() == ".xmp"]
        for paths in (_with_stem(photo.parent, photo.name, listed), namesakes)
    )
    long_name = photo.with_name(f"{photo.name}.xmp")
    photos = [path for path in namesakes if listing.is_image(path)]
    if sum(folded(path.name) == folded(photo.name) for path in photos) > 1:  # a.jpg and A.JPG.
        own = [path for path in own if path.stem == photo.name]
    if own:
        return own[0], own[0]
    if len(photos) > 1:
        return long_name, shared[0] if shared else None
    if shared:
        return shared[0], shared[0]
    has_raw = any(path.suffix.lower() in _RAW_SUFFIXES for path in namesakes)
    return photo.with_suffix(".xmp") if has_raw else long_name, None


def _with_stem(folder: Path, stem: str, listed: DiskIndex) -> list[Path]:
    """The folder's files of that stem, in any case. `listed` spares listing a folder twice."""
    if not listed[str(folder)]:
        with os.scandir(folder) as entries:
            listed.add((f"{folder}\0{folded(Path(each.name).stem)}", each.name) for each in entries)
        listed.add([(str(folder), "listed")])
    return [folder / name for name in listed[f"{folder}\0{folded(stem)}"]]
