"""Keeps document text from acting as a command in a terminal or a spreadsheet."""

import re

_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def escape_terminal_line(line: str) -> str:
    return line if line.isprintable() else "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)


def escape_formula(cell: str) -> str:
    """A spreadsheet evaluates a cell that starts with one of `_FORMULA_PREFIXES`, even a quoted one."""
    text = _CONTROL_CHARACTERS.sub(" ", cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
