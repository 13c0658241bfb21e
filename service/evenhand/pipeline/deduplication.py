"""Finds the chunks that are exact duplicates of an earlier one."""

from collections.abc import Hashable, Mapping

from evenhand_normalizers import Block, Document, rewrite_document

_MIN_LENGTH = 20
"""A shorter text, such as "n/a" or a heading, takes its meaning from its position."""
_PREFIX_WORD_COUNT = 4


def find_duplicates(documents: Mapping[int, Document]) -> dict[int, int]:
    """Map the index of each duplicate in `documents` to the index of its first occurrence.

    Duplicates have equal text apart from whitespace, or equal prose and equal records in the same order.
    """
    duplicates = {}
    candidates: dict[str, list[int]] = {}
    for index, document in documents.items():
        if len(document.text) >= _MIN_LENGTH:
            candidates.setdefault(_make_prefix_key(document), []).append(index)
    first_indexes: dict[Hashable, int] = {}
    for index in sorted(index for indexes in candidates.values() if len(indexes) > 1 for index in indexes):
        first_index = first_indexes.setdefault(_make_key(documents[index]), index)
        if first_index != index and _is_confirmed(documents[first_index], documents[index]):
            duplicates[index] = first_index
    return duplicates


def _make_prefix_key(document: Document) -> str:
    """Return the first subject or the first words, which duplicates share. Most chunks need no full key."""
    for block in document.blocks:
        if block.format != "text":
            return block.records[0].subject if block.records else ""
    return " ".join(document.text.split(maxsplit=_PREFIX_WORD_COUNT)[:_PREFIX_WORD_COUNT])


def _make_key(document: Document) -> Hashable:
    keys = [_make_block_key(block, document.text[block.start : block.end]) for block in document.blocks]
    return tuple(filter(None, keys))


def _make_block_key(block: Block, source: str) -> Hashable:
    content = block.content
    if block.format == "text":
        return " ".join(source.split())
    if content is None or block.skip_reason or content.auto_skip_reason or not content.records:
        # Whitespace can be a delimiter, as in TSV and YAML, so the parsed values must be equal too.
        return " ".join(source.split()), block.records, tuple(map(tuple, content.rows)) if content else source.strip()
    records = [(subject, fields, "" if key.lower() == "name" else key) for subject, fields, key in content.records]
    return content.caption, tuple(records)


def _is_confirmed(first: Document, second: Document) -> bool:
    """Equal records prove equal content only if the verifier confirms that they hold all of both texts."""
    if first.text.split() == second.text.split():
        return True
    results = [rewrite_document(document, "table") for document in (first, second)]
    return all(block.skip_reason for result in results for block, _ in result.skipped)
