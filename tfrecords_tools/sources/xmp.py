"""The keywords in an XMP packet, and the record of those that a model added.

Photo managers keep keywords in three fields, and some edit only one: Immich writes `TAGS_LIST`
alone, and Lightroom the other two. So wherever a model adds keywords, it also records what the
fields held. That record later tells its keywords from a person's, and shows what a person removed.
"""

from collections.abc import Iterable

from lxml import etree

from tfrecords_tools.sources.vocabulary import class_key
from tfrecords_tools.sources.xml_files import Element

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mlcls": "urn:mlcls-tf:keywords:1.0/",
}
SUBJECT, HIERARCHY, TAGS_LIST = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
# What separates the levels of a nested keyword in each field. The last level is the tag.
SEPARATORS = {SUBJECT: "", HIERARCHY: "|", TAGS_LIST: "/"}

ADDED = "mlcls:Added"  # The keywords that a model added.
LISTED = "mlcls:Listed"  # Those that both SUBJECT and TAGS_LIST held, whoever added them.
DECIDED = "mlcls:Decided"  # Those that a person has given or removed, which no model may add.


def key(keyword: str) -> str:
    """What a keyword's spellings share. A field's separator in a name becomes the other one."""
    return class_key(keyword.replace("|", "/"))


def entry(field: str, levels: Iterable[str]) -> str:
    """A nested keyword as `field` holds it."""
    if not (separator := SEPARATORS[field]):
        return list(levels)[-1]
    other = "/" if separator == "|" else "|"
    return separator.join(level.replace(separator, other) for level in levels)


def levels(field: str, text: str) -> list[str]:
    """The levels of one of the entries of `field`, the broadest first."""
    return text.split(SEPARATORS[field]) if SEPARATORS[field] else [text]


class Packet:
    """Reads and edits the lists in a parsed packet, and leaves the rest of it as it is."""

    def __init__(self, root: Element) -> None:
        self.root, self._rdf = root, next(root.iter(_tag("rdf:RDF")), None)
        self._descriptions = [] if self._rdf is None else self._rdf.findall("*")

    def get(self, field: str) -> list[str] | None:
        """The entries of a list, or None if there is no such field."""
        tag = _tag(field)
        for description in self._descriptions:
            if (element := description.find(tag)) is not None:
                texts = (each.text or "" for each in element.iter(etree.Element))
                return list(filter(None, map(str.strip, texts)))
            if text := description.get(tag, "").strip():
                return [text]
        return None

    def tags(self, field: str) -> list[str]:
        """The last level of each of a keyword field's entries."""
        return [levels(field, text)[-1] for text in self.get(field) or ()]

    @property
    def is_xmp(self) -> bool:
        return self._rdf is not None

    @property
    def has_record(self) -> bool:
        return any(self.get(field) for field in (ADDED, LISTED, DECIDED))

    def keywords(self) -> list[str] | None:
        """None if there is no field for keywords, as in a packet that holds only a rating."""
        if not self.has_record:
            fields = (field for field in SEPARATORS if self.get(field) is not None)
            return next(map(self.tags, fields), None)
        dropped = set(map(key, self.dropped()))
        return [name for each, name in self.anywhere().items() if each not in dropped]

    def anywhere(self) -> dict[str, str]:
        """The tags that any field has, by their `key`."""
        found: dict[str, str] = {}
        for field in SEPARATORS:
            for name in self.tags(field):
                found.setdefault(key(name), name)
        return found

    def listed(self) -> list[str]:
        """What `LISTED` would be now. Every program that edits keywords edits one of its fields."""
        others = set(map(key, self.tags(TAGS_LIST)))
        return [name for name in self.tags(SUBJECT) if key(name) in others]

    def dropped(self) -> list[str]:
        """The keywords that a person has removed from a field since the record was written."""
        kept = set(map(key, self.listed()))
        return [name for name in self.get(LISTED) or () if key(name) not in kept]

    def model_keywords(self) -> list[str]:
        """Those that a model added, and that nobody has removed, respelt or nested since."""
        names = self.get(ADDED) or []
        for field in (SUBJECT, TAGS_LIST) if names else ():
            entries = self.get(field) or ()
            names = [name for name in names if entry(field, [name]) in entries]
        return names

    def put(self, field: str, entries: list[str]) -> bool:
        """Sets the entries of a list, and returns whether that changed it."""
        if entries == (self.get(field) or []):
            return False
        tag, prefix = _tag(field), field.partition(":")[0]
        for description in self._descriptions:
            description.attrib.pop(tag, None)
        found = (description.find(tag) for description in self._descriptions)
        if (element := next((each for each in found if each is not None), None)) is None:
            element = etree.SubElement(self._description_for(prefix), tag)
        if (items := element.find("*")) is None:
            kind = "rdf:Seq" if field == TAGS_LIST else "rdf:Bag"
            element.text, items = None, etree.SubElement(element, _tag(kind))
        # Entries that stay keep their elements, and with them any qualifiers.
        missing = dict.fromkeys(entries)
        for item in items.findall("*"):
            text = (item.text or "").strip()
            missing.pop(text, None)
            if text and text not in entries:
                items.remove(item)
        for text in missing:
            etree.SubElement(items, _tag("rdf:li")).text = text
        return True

    def _description_for(self, prefix: str) -> Element:
        """One that declares the namespace. XMP requires that all are about the same thing."""
        for description in self._descriptions:
            if NAMESPACES[prefix] in description.nsmap.values():
                return description
        about = _tag("rdf:about")
        subject = self._descriptions[0].get(about, "") if self._descriptions else ""
        made = etree.SubElement(self._rdf, _tag("rdf:Description"), {about: subject}, NAMESPACES)
        self._descriptions.append(made)
        return made


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"
