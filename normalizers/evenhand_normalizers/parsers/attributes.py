"""The allow-list of HTML attributes, classes and styles, for HTML and MediaWiki tables."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from evenhand_normalizers.skip_reasons import SkipReason, StructureError

_PRESENTATION_ATTRIBUTE = re.compile(
    r"align|valign|width|height|border|cellpadding|cellspacing|nowrap|rules|frame|scope|rowspan|colspan|span|id|headers"
    r"|lang|xml:lang|dir|rel|target|srcset|loading|decoding|data-(?:sort-[a-z]+|file-[a-z]+|mw-deduplicate)"
)
_STRUCTURE_TAGS = frozenset({"table", "thead", "tbody", "tfoot", "tr", "colgroup", "col"})
_STRUCTURE_ATTRIBUTES = frozenset({"bgcolor", "hidden", "class", "style"})
_RENDERED_ATTRIBUTES = _STRUCTURE_ATTRIBUTES | {"href", "title", "alt", "src"}
_PRESENTATION_CLASSES = frozenset(
    # Table and layout classes of pandas, Pandoc, Bootstrap, Confluence and MediaWiki.
    "dataframe table table-striped table-bordered table-hover header odd even text-left text-right text-center "
    "confluenceTable confluenceTh confluenceTd wikitable sortable unsortable plainrowheaders plainlist hlist "
    "plainlinks collapsible infobox above biography geography "
    "nowrap wrap noprint mw-redirect new external extiw internal text free autonumber selflink "
    "selfref image thumbborder flagicon reference IPA Unicode "
    # Microformats.
    "vcard vevent fn org adr url note label role category summary description location nickname bday dtstart dtend "
    "published updated agent attendee birthplace locality region country-name geo latitude longitude".split()
)
_PRESENTATION_STYLE = re.compile(
    r"(?:text-align|vertical-align|(?:min-|max-)?width|line-height|white-space|float|clear|word-break"
    r"|font-(?:family|weight|style|variant)|(?:padding|margin|border)[a-z-]*|text-indent):(?!-|super|sub).*"
    r"|(?:margin[a-z-]*|text-indent):-\d?\.?\d\d?em|(?:font-size|height):(?!0[0.]*[a-z%]*$).*"
    r"|display:(?:inline|block|inline-block|table|table-cell)|position:relative|text-decoration:none|list-style:none.*"
)
_DECORATED_TAGS = frozenset({"table", "caption", "thead", "th"})
_NEUTRAL_COLORS = frozenset({"", "transparent", "none", "inherit"})


class ElementStyle(NamedTuple):
    """What an element's attributes say about its text."""

    is_hidden: bool = False
    is_struck_out: bool = False
    notes: tuple[str, ...] = ()
    """Colors and typefaces, which a legend may give a meaning."""


def parse_attributes(tag: str, attributes: Mapping[str, str | None]) -> ElementStyle:
    """Return the style of an element. Raise `StructureError` for anything that is not on the allow-list."""
    rendered = _STRUCTURE_ATTRIBUTES if tag in _STRUCTURE_TAGS else _RENDERED_ATTRIBUTES
    are_names_allowed = all(name in rendered or _PRESENTATION_ATTRIBUTE.fullmatch(name) for name in attributes)
    if not are_names_allowed or not _PRESENTATION_CLASSES.issuperset((attributes.get("class") or "").split()):
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    declarations = f"background:{attributes.get('bgcolor') or ''};{attributes.get('style') or ''}"
    is_hidden, is_struck_out, notes = _parse_declarations("".join(declarations.lower().split()))
    return ElementStyle(is_hidden or "hidden" in attributes, is_struck_out, () if tag in _DECORATED_TAGS else notes)


def _parse_declarations(style: str) -> ElementStyle:
    is_hidden = is_struck_out = False
    notes = []
    for declaration in filter(None, style.split(";")):
        name, _, value = declaration.partition(":")
        if declaration in ("display:none", "visibility:hidden"):
            is_hidden = True
        elif name in ("text-decoration", "text-decoration-line") and value == "line-through":
            is_struck_out = True
        elif name in ("color", "background", "background-color") and "url(" not in value:
            notes += [] if value in _NEUTRAL_COLORS else [f"{name.removesuffix('-color')} {value}"]
        elif name in ("font-weight", "font-style") and value not in ("normal", "400", "inherit"):
            notes.append(f"{name} {value}")
        elif not _PRESENTATION_STYLE.fullmatch(declaration):
            raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    return ElementStyle(is_hidden, is_struck_out, tuple(notes))
