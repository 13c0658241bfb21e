"""The record model that parsers produce and writers consume."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from evenhand_normalizers.skip_reasons import SkipReason

Format = Literal["text", "table", "infobox", "kg", "json"]
Target = Literal["text", "table", "infobox", "kg"]
Syntax = Literal[
    "markdown",
    "csv",
    "pipe_rows",
    "fixed_width",
    "html",
    "wiki_table",
    "wiki_infobox",
    "key_value",
    "inline_rows",
    "objects",
    "arrays",
    "triple_arrays",
    "brackets",
    "arrows",
    "turtle",
    "docling",
]
HeaderMarkup = Literal["explicit", "separator", "none"]
"""How a table marks its header. Markdown needs a separator, so converters put one below any first row."""
Row = list[str]
Pair = tuple[str, str]


class Field(NamedTuple):
    """One value and its label, both as strings."""

    attribute: str
    value: str


# Equivalent to `Field(*pair)` without a Python-level call, which is a tenth of the time to parse a table.
make_field: Callable[[Pair], Field] = partial(tuple.__new__, Field)


class Record(NamedTuple):
    """The fields of one entity: a table row, an infobox, or the triples of one subject.

    `subject` is empty when the structure names no entity. `key` is the subject's label ("Model", "name"), if it has
    one; that cell is not repeated in `fields`.
    """

    subject: str
    fields: tuple[Field, ...]
    key: str = ""


class BlockContent(NamedTuple):
    """Everything that a rewrite must contain, including the annotations that `Block.records` omits."""

    syntax: Syntax
    records: tuple[Record, ...] = ()
    """Empty when only `rows` represent the structure exactly."""
    rows: Sequence[Row] = ()
    """A table's cells, header first."""
    caption: str = ""
    header_markup: HeaderMarkup = "explicit"
    restored_source: str | None = None
    """The block's text with its delimiters restored, if they were corrupted."""
    inferred_header: Sequence[str] = ()
    """The header, if it comes from another table."""
    auto_skip_reason: SkipReason | None = None
    """Set for data that is rewritten only on explicit request, such as configuration."""


@dataclass(frozen=True, slots=True)
class Block:
    """A span of one format at `start:end` in its document.

    `records` hold plain values, for comparison. A block with a `skip_reason` has only the records that are certain.
    """

    format: Format
    start: int
    end: int
    records: tuple[Record, ...] = ()
    title: str = ""
    repairs: tuple[str, ...] = ()
    skip_reason: SkipReason | None = None
    content: BlockContent | None = None
    sections: tuple[str, ...] = ()
    """For each record, the text of the section row above it. Empty if the table has no section rows."""

    @property
    def kept(self) -> str | None:
        """The message of `skip_reason`."""
        return self.skip_reason.message if self.skip_reason else None

    def get_heading(self, record_index: int) -> str:
        """Return the title and the section that `records[record_index]` is under."""
        section = self.sections[record_index] if self.sections else ""
        return " / ".join(filter(None, (self.title, section)))

    def with_restored_source(self, source: str) -> "Block":
        """Return the block with `content.restored_source` set to `source`."""
        return replace(self, content=self.content._replace(restored_source=source)) if self.content else self


@dataclass(frozen=True, slots=True)
class Document:
    """One parsed text. `blocks` cover it in order; `format` is that of most of its structured text."""

    text: str
    format: Format
    blocks: tuple[Block, ...]

    @property
    def repairs(self) -> tuple[str, ...]:
        return tuple(repair for block in self.blocks for repair in block.repairs)
