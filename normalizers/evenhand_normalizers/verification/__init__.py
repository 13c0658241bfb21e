"""The verifier: checks from the two texts alone that a rewrite says exactly what its source does.

It has its own lexers and imports nothing from the parsers or the writers, so that a fault in one of those makes the
texts disagree. Labels and values are compared as whole strings, in order.
"""

import re
from collections.abc import Sequence

from evenhand_normalizers.verification.comparison import compare_content
from evenhand_normalizers.verification.rewrites import lex_rewrite
from evenhand_normalizers.verification.sources import SOURCE_LEXERS

_DELIMITER = re.compile(r"([|!{}=()])")
_WORD = re.compile(r"[^\W_ǃ]+")


def verify_rewrite(source: str, rewrite: str, syntax: str, header: Sequence[str] = ()) -> bool:
    """Return whether `rewrite` has every value of `source` in the same record and under the same label, and no other.

    `syntax` selects the lexer for `source`. `header` gives the labels of a table that has none of its own.
    """
    try:
        return (syntax == "markdown" and not header and _differs_only_in_padding(source, rewrite)) or compare_content(
            SOURCE_LEXERS[syntax](source), lex_rewrite(rewrite), list(header)
        )
    except (ValueError, LookupError):  # A text that a lexer cannot split is not verified.
        return False


def _differs_only_in_padding(source: str, rewrite: str) -> bool:
    """The fast path for a Markdown table that stays one."""
    source_header, separator, source_body = (source.replace(" |", "|").replace("| ", "|") + "\n\n").split("\n", 2)
    if "-" not in separator or separator.strip("|-:") or "\\" in source:
        return False
    return rewrite == f"{source_header}\n{'|-' * (separator.count('|') - 1)}|\n{source_body[:-2]}"


def verify_restoration(source: str, restored: str) -> bool:
    """Return whether `source` is `restored` with only whitespace changed and delimiters replaced or deleted."""
    if source.split() == restored.split():
        return True
    source_lines, restored_lines = (
        [line for line in text.split("\n") if _WORD.search(line)] for text in (source, restored)
    )
    return len(source_lines) == len(restored_lines) and all(map(_is_restored_line, source_lines, restored_lines))


def _is_restored_line(source: str, restored: str) -> bool:
    characters = "".join(source.split())
    offsets = {0}
    for index, part in enumerate(_DELIMITER.split("".join(restored.split()))):
        if index % 2:
            offsets |= {offset + 1 for offset in offsets}
        else:
            offsets = {offset + len(part) for offset in offsets if characters.startswith(part, offset)}
    return len(characters) in offsets and _WORD.findall(source) == _WORD.findall(restored)
