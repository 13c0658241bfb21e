"""Select the subject of a row or an infobox, and build records and blocks from labelled values."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, repeat

from evenhand_normalizers.annotations import annotate, has_annotations, make_plain_record, strip_annotations
from evenhand_normalizers.records import Block, BlockContent, Field, Format, Pair, Record, Row, make_field
from evenhand_normalizers.tables.cells import (
    INDEX_KEYS,
    NAME_KEYS,
    SAMPLE_ROW_COUNT,
    classify_cell,
    classify_column,
)

_make_record: Callable[[tuple[str, tuple[Field, ...], str]], Record] = partial(tuple.__new__, Record)
_MAX_SUBJECT_LENGTH = 80
_EDGE_KEYS = (("source", "target"), ("entity1", "entity2"), ("from_entity", "to_entity"), ("src_id", "tgt_id"))
_EDGE_LABELS = frozenset({"description", "weight", "relation", "relationship", "keywords", "type", "label"})
_PERIOD_KEYS = frozenset({"year", "date", "season", "period", "quarter", "month", "subject"})
_IDENTIFYING_WORDS = frozenset({"name", "title", "id", "no", "no.", "number", "code"})


def build_block(
    format: Format, span: tuple[int, int], content: BlockContent, title: str = "", repairs: tuple[str, ...] = ()
) -> Block:
    """Return a block whose records are the plain form of `content.records`."""
    return Block(format, *span, make_plain_records(content.records), title, repairs, None, content)


def make_plain_records(records: tuple[Record, ...]) -> tuple[Record, ...]:
    parts = [part for record in records for part in chain.from_iterable(record.fields)]
    if all(parts) and not has_annotations("".join([*parts, *[record.subject + record.key for record in records]])):
        return records
    return tuple(map(make_plain_record, records))


def group_triples(triples: Iterable[Sequence[str]]) -> tuple[Record, ...]:
    """Return one record for each subject. Repeated triples are kept: they may be repeated events."""
    pairs_by_subject: dict[str, list[Pair]] = {}
    for subject, predicate, value in triples:
        pairs_by_subject.setdefault(subject, []).append((predicate, value))
    return tuple([Record(subject, tuple(map(make_field, pairs))) for subject, pairs in pairs_by_subject.items()])


def build_record(pairs: Sequence[Pair], subject_index: int | None) -> Record:
    """Return `pairs` as one record whose subject is the value at `subject_index`."""
    fields = list(map(make_field, pairs))
    if subject_index is None or not fields[subject_index].value:
        return Record("", tuple(fields))
    key, subject = fields.pop(subject_index)
    return Record(subject, tuple(fields), _mark_moved_key(key, subject_index))


def build_pair_record(pairs: Sequence[Pair]) -> Record:
    """Return `pairs` as one record whose subject is its name field, or else a first value that names an entity."""
    labels = [label.lower() for label, _ in pairs]
    return build_record(pairs, select_subject_column(labels, [[value for _, value in pairs]]))


def build_row_records(header: Row, rows: Sequence[Row], column: int | None) -> tuple[Record, ...]:
    """Return one record for each row, with the cell at `column` as its subject."""
    if not rows:
        return ()
    # Building by column keeps every loop in C.
    columns = list(zip(header, zip(*rows, strict=True), strict=True))
    key, subjects = ("", ("",) * len(rows)) if column is None else columns.pop(column)
    fields = zip(*[map(make_field, zip(repeat(label), values)) for label, values in columns], strict=True)
    return tuple(map(_make_record, zip(subjects, fields, repeat(_mark_moved_key(key, column)))))


def _mark_moved_key(key: str, index: int | None) -> str:
    """Annotate a `name` label that is not the first, so that writers keep it: after `Order`, it names the customer."""
    return key + annotate("") if index and key.lower() == "name" else key


def find_edge_source(labels: Sequence[str]) -> int | None:
    """Return the index of the source node's column, if the lowercase `labels` are those of an edge list."""
    for source, target in _EDGE_KEYS:
        if source in labels and target in labels and (source != "source" or not _EDGE_LABELS.isdisjoint(labels)):
            return labels.index(source)
    return None


def select_subject_column(labels: Sequence[str], rows: Sequence[Row]) -> int | None:
    """Return the index of the name column, or else of the first column that is not a row number."""
    if len(labels) < 2:
        return None
    if not labels[0] and not rows[0][0].isdigit():
        return 0 if len(rows) > 1 or len(labels) > 2 else None
    for index, label in enumerate(labels):
        if label in NAME_KEYS:
            return index
    if (source := find_edge_source(labels)) is not None:
        return source
    first = next((index for index, label in enumerate(labels) if label and label not in INDEX_KEYS), 0)
    if len(rows) == 1:
        return _select_record_subject(labels, rows[0], first)
    return _select_table_subject(labels, rows[:SAMPLE_ROW_COUNT], first)


def _is_name_column(label: str, cells: Sequence[str]) -> bool:
    if label in ("text", "content", "description"):
        return False
    if not "".join(cells).replace(" ", "").isalpha() and classify_column(cells) != "text":
        return False
    return max(map(len, cells)) <= _MAX_SUBJECT_LENGTH or len(strip_annotations(cells[0])) <= _MAX_SUBJECT_LENGTH


def _select_record_subject(labels: Sequence[str], row: Row, first: int) -> int | None:
    """`Vessel: Gull` names an entity. `Meal allowance: $60 a day` and `Backups: daily` do not."""
    label, value = labels[first], row[first]
    if _is_name_column(label, [value]):
        is_quantity_or_word = value[0] in "$€£¥0123456789" or (value.islower() and value.replace(" ", "").isalpha())
        if not is_quantity_or_word and (" " not in label or label.rpartition(" ")[2] in _IDENTIFYING_WORDS):
            return first
    return 0 if first or label in _PERIOD_KEYS else None


def _select_table_subject(labels: Sequence[str], rows: Sequence[Row], first: int) -> int:
    cells = [row[first] for row in rows]
    if not _is_name_column(labels[first], cells):
        return 0 if labels[0] else first
    if first + 2 < len(labels) and len(set(cells)) < len(cells):
        # A column with repeated values only groups the rows; the next one may identify them.
        next_cells = [row[first + 1] for row in rows]
        if len(set(next_cells)) == len(rows) and all(
            classify_cell(cell) == "text" and len(cell) <= _MAX_SUBJECT_LENGTH for cell in next_cells
        ):
            return first + 1
    return first
