"""What the verifier's lexers return."""

from typing import NamedTuple

Cells = list[str]
Pairs = list[tuple[str, str]]


class LexedTable(NamedTuple):
    rows: list[Cells]
    caption: str = ""
    header_count: int = 1
    """The number of leading rows that the markup marks as a header."""


class LexedRecords(NamedTuple):
    """Each record as its labelled values, in order. In a rewrite, the subject is the first of them."""

    records: list[Pairs]
    caption: str = ""


class LexedTriples(NamedTuple):
    """Each triple as its parts, of which there are more than three where a part contains a comma."""

    triples: list[Cells]
    caption: str = ""


LexedContent = LexedTable | LexedRecords | LexedTriples


def squeeze_spaces(text: str) -> str:
    """Return `text` with single spaces, and with two slashes between its lines."""
    if "\n" not in text:
        return " ".join(text.split())
    return " // ".join([" ".join(line.split()) for line in text.split("\n") if line.strip()])
