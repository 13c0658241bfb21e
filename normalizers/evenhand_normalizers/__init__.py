"""Parse, repair and rewrite tables, infoboxes and triples. Text in, text out; every rewrite is verified."""

from evenhand_normalizers.corruption import corrupt
from evenhand_normalizers.records import Block, Document, Field, Format, Record, Target
from evenhand_normalizers.rewriting import RewriteResult, rewrite_document, write
from evenhand_normalizers.scanner import MAX_CHARACTERS, TextTooLong, read, read_all
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.writers import render

__all__ = [
    "MAX_CHARACTERS",
    "Block",
    "Document",
    "Field",
    "Format",
    "Record",
    "RewriteResult",
    "SkipReason",
    "Target",
    "TextTooLong",
    "corrupt",
    "normalize",
    "read",
    "read_all",
    "render",
    "rewrite_document",
    "write",
]


def normalize(text: str, to: Target = "text") -> str:
    """Return `text` with each structure in the format `to`, where the rewrite passes verification."""
    return write(read(text), to)
