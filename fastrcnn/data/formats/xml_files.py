"""XML label files, parsed within limits."""

from pathlib import Path

from lxml import etree
from lxml.etree import _Element as Element

from fastrcnn.data.files import read_bytes
from fastrcnn.errors import UserError


def parse_xml(file: Path, limit: int) -> Element:
    """With tags in lower case and without namespaces."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(file, limit).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file} is not well-formed XML: {error.msg}. Correct it, or save it as UTF-8.") from error
    for element in root.iter():
        if element.tag is etree.Entity:
            raise UserError(f"{file} uses XML entities of its own, which are not allowed. Write out {element.text}")
        element.tag = element.tag.rpartition("}")[2].lower()
    return root
