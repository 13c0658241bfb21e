"""Find the conflicts between records, and between a record and a sentence that repeats its label."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal

from evenhand.detection.conflict import Conflict
from evenhand.detection.structured.claims import ValueClaim, parse_cell, relate_cells
from evenhand.detection.structured.entities import EntityRecords, EvidenceRecord, LabelledCell, group_by_entity
from evenhand.detection.structured.identity import are_table_revisions, is_same_entity
from evenhand.detection.structured.labels import FieldLabel, select_asked_labels
from evenhand.detection.structured.recency import find_current_side
from evenhand.detection.structured.scope import ChunkContext, QuestionTerms, are_sibling_files, is_same_scope
from evenhand.detection.structured.sentences import SentenceFinder
from evenhand.detection.structured.sides import build_sides, group_by_case, group_by_value
from evenhand.detection.structured.terms import MIN_CONTENT_LENGTH, Terms, find_phrase, split_terms
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import Block
from evenhand_normalizers.values import Quantity

MAX_CONFLICT_COUNT = 32
_MAX_QUESTION_LENGTH = 1000
_MAX_ENTITY_COUNT = 64
_MAX_LABEL_COUNT = 256
_MAX_ATTRIBUTE_COUNT = 32
"""For each entity, the attributes whose values are compared."""
_MAX_PROSE_SEARCH_COUNT = 32
"""For each request, the pairs of entity and label that are searched for in prose."""

FindingKind = Literal["typed", "text", "sentence"]
"""Records with typed values, records with names or words, and a record against a sentence."""

CONFIDENCE: dict[FindingKind, float] = {"typed": 0.99, "text": 0.98, "sentence": 0.8}
"""(correct + 1) / (findings + 2) on the development part of `python -m benchmarks.conflicts`, rounded down."""


def find_conflicts(question: str, chunks: Sequence[EvidenceChunk]) -> tuple[Conflict, ...]:
    """Return the conflicts in `chunks` that are relevant to `question`, the most relevant first."""
    blocks = [block for chunk in chunks for block in chunk.document.blocks]
    if len(blocks) < 2 or not any(block.records for block in blocks):
        return ()
    contexts = [ChunkContext(index, chunk) for index, chunk in enumerate(chunks)]
    question_terms = QuestionTerms.from_text(question[-_MAX_QUESTION_LENGTH:])
    search_budget = iter(range(_MAX_PROSE_SEARCH_COUNT))
    findings = (
        conflict
        for entity in islice(group_by_entity(question_terms, contexts), _MAX_ENTITY_COUNT)
        for conflict in _EntityComparison(entity, question_terms, contexts, search_budget).find_conflicts()
    )
    # A table and its transpose give one conflict twice, with subject and attribute exchanged.
    unique: dict[object, Conflict] = {}
    for conflict in islice(findings, MAX_CONFLICT_COUNT):
        names = frozenset((conflict.subject.casefold(), conflict.attribute.casefold()))
        unique.setdefault((names, tuple(side[:2] for side in conflict.sides)), conflict)
    conflicts = unique.values()
    return tuple(conflict._replace(current_side=find_current_side(conflict.sides, chunks)) for conflict in conflicts)


class _EntityComparison:
    """Compares the claims about one entity, attribute by attribute."""

    def __init__(
        self,
        entity: EntityRecords,
        question: QuestionTerms,
        contexts: Sequence[ChunkContext],
        search_budget: Iterator[int],
    ) -> None:
        self._entity, self._question, self._contexts, self._search_budget = entity, question, contexts, search_budget
        self._asked: dict[Terms, float] = {}
        self._identities: dict[tuple[EvidenceRecord, EvidenceRecord], bool] = {}

    def find_conflicts(self) -> Iterator[Conflict]:
        records = self._entity.records
        if not records or not (any(record.block is not records[0].block for record in records) or self._prose_contexts):
            return
        records_by_key: dict[Terms, list[EvidenceRecord]] = {}
        for record in _select_rows(records, self._question):
            for key in record.cells:
                records_by_key.setdefault(key, []).append(record)
        labels = {key: records[0].cells[key][0].label for key, records in records_by_key.items()}
        self._asked = select_asked_labels(labels.values(), self._get_attribute_terms())
        if not self._asked and not self._entity.is_in_question:
            return
        keys = islice(sorted(self._asked, key=lambda key: -self._asked[key]) or labels, _MAX_LABEL_COUNT)
        candidates = ((labels[key], self._collect_claims(labels[key], records_by_key[key])) for key in keys)
        for label, claims in islice((pair for pair in candidates if pair[1]), _MAX_ATTRIBUTE_COUNT):
            yield from self._compare_claims(label, claims)

    def _get_attribute_terms(self) -> Terms:
        """Return the distinct terms of the question outside the entity's name."""
        name_indexes = {index for span in find_phrase(self._entity.terms, self._question.terms) for index in span}
        return tuple({term: None for index, term in enumerate(self._question.terms) if index not in name_indexes})

    @cached_property
    def _prose_contexts(self) -> list[ChunkContext]:
        """The chunks that have prose and may mention the entity."""
        if self._entity.terms and not self._entity.is_in_question:
            return []
        longest_term = max(self._entity.terms, key=len, default="")
        return [context for context in self._contexts if context.has_prose and longest_term in context.folded_text]

    def _collect_claims(self, label: FieldLabel, records: Sequence[EvidenceRecord]) -> list[ValueClaim]:
        """Return the claims about `label`, or none if they cannot conflict."""
        cells = [(record, cell) for record in records for cell in record.cells[label.key]]
        distinct_cells = {cell for _, cell in cells}
        sentence_claims = self._find_sentence_claims(label, cells[0][1])
        if len(distinct_cells) + len(sentence_claims) < 2:
            return []
        values = {cell: parse_cell(cell) for cell in distinct_cells}
        claims = [ValueClaim(value, record.scope, record, cell) for record, cell in cells if (value := values[cell])]
        claims += sentence_claims
        return claims if len({claim.value for claim in claims}) > 1 and not _is_listed(claims) else []

    def _find_sentence_claims(self, label: FieldLabel, cell: LabelledCell) -> list[ValueClaim]:
        if not self._prose_contexts or not any(map(str.isdigit, cell.text)):
            return []
        finder = SentenceFinder(self._entity, self._question, label)
        contexts = finder.select_contexts(self._prose_contexts)
        if not contexts or next(self._search_budget, None) is None:
            return []
        value = parse_cell(cell)
        return list(finder.find_claims(contexts, value.typed)) if value and value.typed else []

    def _compare_claims(self, label: FieldLabel, claims: Sequence[ValueClaim]) -> Iterator[Conflict]:
        if any(claim.value.typed is None for claim in claims) and _is_multivalued(claims):
            return
        for case in group_by_case(claims, lambda first, second: self._is_same_case(first, second, label)):
            groups = group_by_value(case)
            record_group_count = sum(any(claim.record for claim in group) for group in groups)
            if not record_group_count or not (self._asked or _is_corroborated(groups, self._entity.terms)):
                continue
            kind: FindingKind = "text" if groups[0][0].value.typed is None else "typed"
            confidence = CONFIDENCE[kind if record_group_count > 1 else "sentence"]
            yield Conflict(self._entity.name, label.name, build_sides(groups), confidence)

    def _is_same_case(self, first: ValueClaim, second: ValueClaim, label: FieldLabel) -> bool:
        if first.record and second.record:
            pair = first.record, second.record
            if pair not in self._identities:
                self._identities[pair] = is_same_entity(*pair, self._asked, is_in_question=self._entity.is_in_question)
            if not self._identities[pair]:
                return False
        # File names do not distinguish prices-eu from prices-old, but a revision leaves most rows unchanged.
        is_sibling = are_sibling_files(first.scope.context, second.scope.context, self._entity.terms, label.terms)
        if is_sibling and not (first.record and second.record and are_table_revisions(first.record, second.record)):
            return False
        return is_same_scope(first.scope, second.scope, self._question, self._entity.terms, label.terms)


def _is_multivalued(claims: Sequence[ValueClaim]) -> bool:
    """Return whether the claims are edges of a relation that may have several objects, such as "makes"."""
    edges = [claim.record for claim in claims if claim.record and claim.record.block.format == "kg"]
    # A graph store returns the edges of one node in arbitrary chunks.
    if len(edges) == len(claims) and len({edge.context.file for edge in edges}) == 1:
        return True
    names = {claim.cell.label.name for claim in claims if claim.cell}
    graphs = {id(edge.block): edge.block for edge in edges}.values()
    return any(_has_multiple_objects(graph, names) for graph in graphs)


def _has_multiple_objects(graph: Block, relations: set[str]) -> bool:
    records = graph.records[:_MAX_ENTITY_COUNT]
    return any(len({value for attribute, value in record.fields if attribute in relations}) > 1 for record in records)


def _select_rows(records: Sequence[EvidenceRecord], question: QuestionTerms) -> Iterator[EvidenceRecord]:
    """Of several rows about the entity in one block, keep those with the most values that the question repeats."""
    rows_by_block: dict[int, list[EvidenceRecord]] = {}
    for record in records:
        rows_by_block.setdefault(id(record.block), []).append(record)
    question_terms = set(question.terms)
    for rows in rows_by_block.values():
        if len(rows) == 1:
            yield from rows
            continue
        values = {value for row in rows for _, value in row.record.fields if len(value) <= 40}
        named = {value for value in values if (terms := split_terms(value)) and question_terms.issuperset(terms)}
        counts = [sum(value in named for _, value in row.record.fields) for row in rows]
        max_count = max(counts)
        yield from (row for row, count in zip(rows, counts, strict=True) if count == max_count)


def _is_listed(claims: Sequence[ValueClaim]) -> bool:
    """Return whether one block, or the rows of one file, give several values, as a log of orders does."""
    first_claims: dict[object, ValueClaim] = {}
    for claim in claims:
        if not claim.record:
            continue
        context = claim.scope.context
        file = context.file if any(context.file) else context.index
        for table in (id(claim.record.block), (file, claim.record.schema, claim.scope.headings)):
            if relate_cells(first_claims.setdefault(table, claim).value, claim.value) not in ("same", "close"):
                return True
    return False


def _is_corroborated(groups: Sequence[Sequence[ValueClaim]], entity: Terms) -> bool:
    """Return whether a difference that the question does not ask about is more than metadata or a second relation."""
    first, second = groups[0][0], groups[1][0]
    name = "".join(entity)
    is_distinctive = len(name) > (MIN_CONTENT_LENGTH if name.isdigit() else 1)
    if not first.record or not second.record:
        return is_distinctive
    # A year or a rank may be the subject of a row in any table, so another field must agree too.
    if not is_distinctive and len(first.record.cells.keys() & second.record.cells.keys()) < 2:
        return False
    typed = first.value.typed
    if typed is None and first.record.block.format == second.record.block.format == "kg":
        return False
    is_self_describing = typed.unit is not None if isinstance(typed, Quantity) else typed is not None
    return is_self_describing or first.record.schema != second.record.schema or len(first.record.cells) > 1
