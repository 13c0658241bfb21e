"""Detect whitespace that has meaning. Parsers collapse whitespace, so such a structure must not be rewritten."""

import re

from evenhand_normalizers.records import Syntax

_FIXED_SPACE = r"(?:[\xa0\u2002\u2003\u3000]|&(?:nbsp|e[mn]sp|#160|#xa0|#819[45]);)"
_INDENT = rf"((?: |{_FIXED_SPACE})*+)(?=[*_\"]*+[^\W\d_])"
_CELL_INDENT = (
    r"(?:[^<>|\n]*?((?:padding|margin)-left:[^;\"']*+|text-indent:[^;\"']*+))?"
    rf"(?:[^<>|\n]*+[>|](?!\|))?[ \t\r\n]*+((?:{_FIXED_SPACE} ?)*+)"
)
_LINE_INDENT = re.compile(rf"\n\"?{_INDENT}")
# Each pattern captures the indentation of the first cell of a row below the first row.
_ROW_INDENTS: dict[Syntax, re.Pattern[str]] = {
    "markdown": re.compile(rf"\n[ \t]*+\|{_INDENT}"),
    "csv": _LINE_INDENT,
    "fixed_width": _LINE_INDENT,
    "html": re.compile(rf"</tr>(?:\s*+</?t(?:head|body|foot)>)*+\s*+<tr[^<>]*+>\s*+<t[dh]{_CELL_INDENT}", re.I),
    "wiki_table": re.compile(rf"\n\|-.*+\n[|!]{_CELL_INDENT}"),
}
_CODE_SPAN = re.compile(r"`([^`\n]*+)`")
_CHANGED_IN_CODE = re.compile(r"  |\t|<br|&#?\w++;", re.IGNORECASE)


def has_indented_rows(source: str, syntax: Syntax) -> bool:
    """Return whether some rows of the table `source` are indented, as the parts of a subtotal are."""
    pattern = _ROW_INDENTS.get(syntax)
    return pattern is not None and len(set(pattern.findall(source))) > 1


def has_literal_code(source: str) -> bool:
    """Return whether a code span in `source` has spaces, line break tags or entities that parsing would replace."""
    return "`" in source and any(map(_CHANGED_IN_CODE.search, _CODE_SPAN.findall(source)))
