"""Group the records of the evidence by the entity that they describe."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evenhand.detection.structured.labels import MAX_LABEL_LENGTH, FieldLabel, parse_label
from evenhand.detection.structured.scope import ChunkContext, PassageScope, QuestionTerms
from evenhand.detection.structured.terms import Terms, compact_texts, find_phrase, split_terms
from evenhand_normalizers import Block, Field, Record
from evenhand_normalizers.values import Quantity, parse_value

_MAX_NAME_LENGTH = 200
_NUMBER_OR_SYMBOL = re.compile(r"\d+|\+|#(?!\d)")

_RecordLocation = tuple[ChunkContext, Block, Record, int]


class LabelledCell(NamedTuple):
    label: FieldLabel
    text: str


@dataclass(eq=False)
class EvidenceRecord:
    """A record with its position in the evidence."""

    context: ChunkContext
    block: Block
    record: Record
    index: int = 0
    """The index of `record` in `block.records`."""

    @cached_property
    def cells(self) -> dict[Terms, list[LabelledCell]]:
        """The fields by label key."""
        cells: dict[Terms, list[LabelledCell]] = {}
        for attribute, value in self.record.fields:
            if len(attribute) <= MAX_LABEL_LENGTH and (label := parse_label(attribute)).terms:
                cells.setdefault(label.key, []).append(LabelledCell(label, value))
        return cells

    @cached_property
    def schema(self) -> tuple[str, ...]:
        """The format and the columns, which the rows of one table share."""
        return (self.block.format, self.record.key, *(field.attribute for field in self.record.fields))

    @cached_property
    def scope(self) -> PassageScope:
        captions = self.block.get_heading(self.index) or self.context.get_caption(self.block.start)
        headings = [*self.context.get_headings(self.block.start), *captions.split(" / ")]
        return PassageScope.from_headings(self.context, headings)


class EntityRecords(NamedTuple):
    """`name` is empty for the records that have no subject."""

    name: str
    terms: Terms
    records: list[EvidenceRecord]
    is_in_question: bool


def group_by_entity(question: QuestionTerms, contexts: Sequence[ChunkContext]) -> Iterator[EntityRecords]:
    """Yield the entities that the question names, or all repeated ones if it names none, then the anonymous records."""
    blocks = [(context, block) for context in contexts for block in context.chunk.document.blocks if block.records]
    locations = _index_subjects(blocks)
    anonymous = [*(EvidenceRecord(*location) for location in locations.pop("", [])), *_find_unnamed_settings(blocks)]
    named = _find_named_subjects(question, locations)
    for key, terms in named.items():
        name = locations[key][0][2].subject
        adopted = {record: None for record in anonymous if _is_about(record, name, terms)}
        anonymous = [record for record in anonymous if record not in adopted]
        records = [*_load_records(locations[key]), *adopted, *_transpose_tables(blocks, name)]
        yield EntityRecords(name, terms, records, is_in_question=True)
    for group in () if named else locations.values():
        if group[0][1] is not group[-1][1]:
            name = group[0][2].subject
            yield EntityRecords(name, split_terms(name), _load_records(group), is_in_question=False)
    if anonymous:
        yield EntityRecords("", (), anonymous, is_in_question=False)


def _index_subjects(blocks: Sequence[tuple[ChunkContext, Block]]) -> dict[str, list[_RecordLocation]]:
    """Map each subject, without case and separators, to its records."""
    located = [
        (context, block, record, index) for context, block in blocks for index, record in enumerate(block.records)
    ]
    keys = compact_texts([location[2].subject[:_MAX_NAME_LENGTH] for location in located])
    locations: dict[str, list[_RecordLocation]] = {}
    for key, location in zip(keys, located, strict=True):
        locations.setdefault(key, []).append(location)
    return locations


def _find_named_subjects(question: QuestionTerms, locations: dict[str, list[_RecordLocation]]) -> dict[str, Terms]:
    (compact_question,) = compact_texts(["".join(question.terms)])
    candidates = {key: split_terms(locations[key][0][2].subject) for key in locations if key in compact_question}
    spans = {key: find_phrase(terms, question.terms) for key, terms in candidates.items()}
    longest_by_index: dict[int, int] = {}
    for span in (span for key_spans in spans.values() for span in key_spans):
        longest_by_index |= {index: max(len(span), longest_by_index.get(index, 0)) for index in span}
    # A question about the "Skua-3 Pro" does not name the Skua-3.
    return {
        key: terms
        for key, terms in candidates.items()
        if any(longest_by_index[span[0]] == len(span) for span in spans[key])
    }


def _load_records(locations: Sequence[_RecordLocation]) -> list[EvidenceRecord]:
    """Omit the subjects that equal the first one only without separators, as 15 does 1.5, and C does C++."""
    expected = _NUMBER_OR_SYMBOL.findall(locations[0][2].subject)
    return [
        EvidenceRecord(*location)
        for location in locations
        if _NUMBER_OR_SYMBOL.findall(location[2].subject) == expected
    ]


def _find_unnamed_settings(blocks: Sequence[tuple[ChunkContext, Block]]) -> Iterator[EvidenceRecord]:
    """Yield each single record whose first field, such as "Deposit: $300", was parsed as its subject."""
    for context, block in blocks:
        subject, fields, key = block.records[0]
        if len(block.records) == 1 and key and subject and not subject[0].isalpha():
            value, _ = parse_value(subject) or (None, "")
            if isinstance(value, Quantity) and value.unit:
                yield EvidenceRecord(context, block, Record("", (Field(key, subject), *fields)))


def _is_about(record: EvidenceRecord, name: str, terms: Terms) -> bool:
    """Return whether an anonymous record has the entity as its first value or as its title."""
    fields = record.record.fields
    return bool(fields) and (fields[0].value.casefold() == name.casefold() or record.scope.is_titled(terms))


def _transpose_tables(blocks: Sequence[tuple[ChunkContext, Block]], name: str) -> Iterator[EvidenceRecord]:
    """Yield a record for each table that has the entity as a column, and its attributes as rows."""
    folded_name = name.casefold()
    for context, block in blocks:
        first = block.records[0]
        if block.format != "table" or not first.subject:
            continue
        if column := next((field.attribute for field in first.fields if field.attribute.casefold() == folded_name), ""):
            fields = [
                Field(record.subject, value)
                for record in block.records
                for attribute, value in record.fields
                if attribute == column
            ]
            yield EvidenceRecord(context, block, Record(column, tuple(fields)))
