"""Rewrite a document's structures. Each rewrite is verified against its source, and discarded if that fails."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenhand_normalizers.annotations import expand_annotations
from evenhand_normalizers.records import Block, BlockContent, Document, Record, Target
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.headers import has_proven_labels
from evenhand_normalizers.text import estimate_token_count
from evenhand_normalizers.verification import verify_restoration, verify_rewrite
from evenhand_normalizers.whitespace import has_indented_rows, has_literal_code
from evenhand_normalizers.writers import (
    arrange_rows,
    can_format_triples,
    format_markdown_table,
    format_records,
    format_wiki_table,
)

MIN_COMPACT_LENGTH = 1000
"""In a text of this many characters, no block may grow by more than `MAX_GROWTH` in estimated tokens."""
MAX_GROWTH = 1.25
MAX_REPETITION = 30
"""The largest allowed ratio of the repeated labels and subjects to the length of the block."""

# Statements repeat each label on every row. They are used while that adds at most a quarter and this many characters.
_LABEL_ALLOWANCE = 130
_MAX_INDENT = 12


class RewriteResult(NamedTuple):
    text: str
    skipped: tuple[tuple[Block, SkipReason], ...] = ()
    """The structures that were left unchanged, each with its reason."""


def write(document: Document, to: Target = "text", *, tight: bool = False) -> str:
    """Return the text of `document` with each structure in the format `to`, where the rewrite passes verification.

    `tight` applies the growth limit of a long document to a short one.
    """
    return rewrite_document(document, to, is_compact=tight).text


def rewrite_document(
    document: Document, to: Target = "text", *, is_compact: bool = False, is_automatic: bool = False
) -> RewriteResult:
    """Like `write`, and also return the skipped blocks. `is_automatic` skips typed data and configuration too."""
    if to not in ("text", "table", "infobox", "kg"):
        raise ValueError(f"to must be text, table, infobox or kg, not {to!r}")
    text = document.text
    is_compact = is_compact or len(text) >= MIN_COMPACT_LENGTH
    parts: list[str] = []
    skipped = []
    position = 0
    for block in document.blocks:
        content = block.content
        result: str | None = block.skip_reason or (content.auto_skip_reason if content and is_automatic else None)
        if content and not result:
            result = _rewrite_block(content, text[block.start : block.end], to, is_compact)
        if isinstance(result, SkipReason):
            skipped.append((block, result))
        elif result is not None and len(document.blocks) == 1:
            return RewriteResult(result)
        elif result is not None:
            parts += _align_rewrite(parts[-1] if parts else "", text[position : block.start], result)
            position = block.end
    return RewriteResult(
        "".join(parts) + _separate_prose(text[position:], True, False) if parts else text, tuple(skipped)
    )


def _align_rewrite(previous_rewrite: str, prose: str, rewrite: str) -> tuple[str, str]:
    """Return `prose` and the `rewrite` after it, with their line breaks and indentation adjusted."""
    prose = _separate_prose(prose, bool(previous_rewrite), True)
    # Consecutive statements need no blank line between them, unless the first is under a caption.
    if previous_rewrite and prose.isspace() and "\n" not in previous_rewrite + rewrite:
        return "\n", rewrite
    indent = prose.rpartition("\n")[2].lstrip("\ufeff")  # As in a list item.
    return prose, rewrite.replace("\n", "\n" + indent[:_MAX_INDENT])


def _separate_prose(prose: str, follows_rewrite: bool, precedes_rewrite: bool) -> str:
    """Add a line break where `prose` shares a line with a rewritten structure."""
    if follows_rewrite and (prose.partition("\n")[0].strip() or (precedes_rewrite and "\n" not in prose)):
        prose = "\n" + prose.lstrip(" ")
    if precedes_rewrite and prose.rpartition("\n")[2].strip("\ufeff \t"):
        prose = prose.rstrip(" ") + "\n"
    return prose


def _rewrite_block(content: BlockContent, source: str, to: Target, is_compact: bool) -> str | SkipReason:
    """Return the first candidate that is within the growth limit and passes verification."""
    restored = content.restored_source
    if has_literal_code(source) or (content.rows and has_indented_rows(restored or source, content.syntax)):
        return SkipReason.UNSUPPORTED_MARKUP
    if restored is not None and not verify_restoration(source, restored):
        return SkipReason.VERIFICATION_FAILED
    header = list(map(expand_annotations, content.inferred_header))
    reason = SkipReason.GROWTH_LIMIT
    for annotated, is_limited in _generate_candidates(content, to, MAX_REPETITION * len(source)):
        candidate = expand_annotations(annotated)
        if is_compact and is_limited and _exceeds_growth_limit(candidate, source):
            continue
        if verify_rewrite(restored or source, candidate, content.syntax, header):
            return candidate
        reason = SkipReason.VERIFICATION_FAILED
    return reason


def _exceeds_growth_limit(candidate: str, source: str) -> bool:
    return is_longer(candidate, source) and estimate_token_count(candidate) > estimate_token_count(source) * MAX_GROWTH


def is_longer(rewrite: str, source: str) -> bool:
    """Return whether `rewrite` has more characters than `source`, spaces aside. If not, it has hardly more tokens."""
    return len(rewrite) - rewrite.count(" ") > len(source) - source.count(" ")


def _generate_candidates(content: BlockContent, to: Target, max_length: int) -> Iterator[tuple[str, bool]]:
    """Yield the possible rewrites in order of preference, each with whether the growth limit applies to it."""
    records, rows, caption = content.records, content.rows, content.caption
    if to == "table" and rows:
        yield format_wiki_table(rows, caption), False
    elif to != "text" and _can_format(records, to, max_length) and has_proven_labels(content):
        yield format_records(records, to, caption), False
    prefers_statements = _prefers_statements(content) and has_proven_labels(content)
    if prefers_statements:
        yield format_records(records, "text", caption), True
    if table_rows := rows or (arrange_rows(records) if len(records) > 1 else ()):
        yield format_markdown_table(table_rows, caption), True
    if not rows and not prefers_statements and _can_format(records, "text", max_length):
        yield format_records(records, "text", caption), True


def _can_format(records: Sequence[Record], to: Target, max_repeated_length: int) -> bool:
    if not records or (to == "kg" and not can_format_triples(records)):
        return False
    return max_repeated_length >= sum(
        len(key) + sum(len(label) for label, _ in fields) + len(subject) * len(fields) * (to == "kg")
        for subject, fields, key in records
    )


def _prefers_statements(content: BlockContent) -> bool:
    """A blank cell may stand for a merged one, which only a table shows."""
    records, rows = content.records, content.rows
    if not records or not all(map(all, rows[1:])):
        return False
    if len(records) == 1:
        return True
    labels = [label for label, _ in records[0].fields]
    if not rows and any([label for label, _ in record.fields] != labels for record in records):
        return True
    key = "" if records[0].key.lower() == "name" else records[0].key
    repeated_length = (len(records) - 1) * len(": ".join([key, *labels]))
    if repeated_length <= _LABEL_ALLOWANCE:
        return True
    value_length = len("".join([value for record in records for _, value in record.fields]))
    return repeated_length <= _LABEL_ALLOWANCE + value_length / 4
