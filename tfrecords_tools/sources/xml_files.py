"""Reading XML from anywhere, in the encoding that it declares."""

from pathlib import Path
from typing import TypeAlias

from lxml import etree

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError

Element: TypeAlias = etree._Element  # lxml's documented name for the type, despite the underscore.

_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
_WHOLE_PARSER = etree.XMLParser(resolve_entities=False)


def read_xml(path: Path, limit: int = limits.MAX_XML_BYTES) -> Element:
    """The root element of a file of at most `limit` bytes."""
    try:
        return parse_xml(limits.read_annotation(path, limit), path)
    except OSError as error:
        raise UserError(f"{path}: it cannot be read ({error.strerror}).") from None


def parse_xml(data: bytes, where: object, *, whole: bool = False) -> Element:
    """The root element. Entities are never expanded, and nothing else is loaded.

    With `whole`, comments and processing instructions are kept, so that it can be written back.
    """
    try:
        root = etree.fromstring(data.lstrip(), _WHOLE_PARSER if whole else _PARSER)
    except etree.XMLSyntaxError as error:
        raise UserError(
            f"{where}: it is not readable XML ({error.msg}). Correct it, or export it again."
        ) from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise UserError(f"{where}: it declares XML entities, which are not expanded. Remove them.")
    return root


def simplify_tags(root: Element) -> Element:
    """Puts every tag in lower case, without its namespace."""
    for element in root.iter(etree.Element):
        if not (tag := element.tag).islower() or "}" in tag:
            element.tag = tag.rpartition("}")[2].lower()
    return root
