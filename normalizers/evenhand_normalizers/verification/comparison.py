"""Compare the content of a source with that of its rewrite."""

from itertools import groupby

from evenhand_normalizers.verification.content import Cells, LexedContent, LexedRecords, LexedTable, LexedTriples, Pairs

# Headers that say only what the position of a cell says.
_PAIR_HEADERS = [[label, "value"] for label in ("attribute", "property", "field", "key")]
_TRIPLE_HEADER = ["subject", "predicate", "object"]


def compare_content(source: LexedContent, rewrite: LexedContent, header: Cells) -> bool:
    if isinstance(source, LexedTable):
        return source == rewrite or _compare_table(source, rewrite, header)
    if isinstance(source, LexedTriples):
        return not rewrite.caption and _compare_triples(source.triples, rewrite)
    return _compare_records(source, _get_records(rewrite), rewrite.caption)


def _get_records(content: LexedContent) -> list[Pairs]:
    if isinstance(content, LexedRecords):
        return content.records
    if isinstance(content, LexedTable):  # Records with different labels leave blank cells in a table.
        return [[pair for pair in zip(content.rows[0], row, strict=True) if pair[1]] for row in content.rows[1:]]
    records = []
    for subject, triples in groupby(content.triples, key=lambda triple: triple[0]):
        pairs = [(label, value) for _, label, value in triples]
        # A first triple whose object is the subject gives the subject's label.
        records.append(pairs if pairs[0][1] == subject else [("", subject), *pairs])
    return records


def _compare_records(source: LexedRecords, records: list[Pairs], caption: str) -> bool:
    source_records = source.records
    if source.caption and not caption and len(source_records) == 1:  # The caption became the subject.
        source_records = [[("", source.caption), *source_records[0]]]
    elif source.caption.rstrip(":") != caption.rstrip(":"):
        return False
    return len(source_records) == len(records) and all(map(_compare_pairs, source_records, records))


def _compare_pairs(source: Pairs, rewrite: Pairs) -> bool:
    """The pairs must be equal and in order, except that the subject moves first, or loses a first label `name`."""
    if source == rewrite:
        return True
    (key, subject), *fields = rewrite
    for index, (label, value) in enumerate(source):
        if value == subject and (label == key or (not index and {label.lower(), key.lower()} <= {"", "name"})):
            return source[:index] + source[index + 1 :] == fields
    return False


def _compare_triples(triples: list[Cells], rewrite: LexedContent) -> bool:
    """Triples may be grouped by subject, and must otherwise keep their order."""
    if isinstance(rewrite, LexedTriples):
        actual = rewrite.triples
    else:
        records = _get_records(rewrite)
        if any(pairs[0][0].lower() not in ("", "name") or len(pairs) < 2 for pairs in records):
            return False
        actual = [[pairs[0][1], label, value] for pairs in records for label, value in pairs[1:]]
    if actual == triples:
        return True
    expected, lines = list(map(", ".join, triples)), list(map(", ".join, actual))
    subject_ranks = {subject: rank for rank, subject in enumerate(dict.fromkeys(triple[0] for triple in actual))}
    line_ranks = {line: subject_ranks[triple[0]] for line, triple in zip(lines, actual, strict=True)}
    return sorted(expected, key=line_ranks.__getitem__) == lines


def _compare_table(source: LexedTable, rewrite: LexedContent, header: Cells) -> bool:
    rows = _remove_blanks(_remove_fillers(source.rows))
    header_count = sum(map(any, source.rows[: source.header_count]))
    caption = source.caption
    while len(caption.rstrip(":")) < len(rewrite.caption.rstrip(":")):
        title, *others = rows.pop(0)
        if any(others):
            return False
        caption = f"{caption} / {title}" if caption else title
        header_count -= 1
    if header:
        return _compare_rows([header, *rows], caption, rewrite)
    return _compare_rows(rows, caption, rewrite) or any(
        _compare_rows([_join_levels(rows[:count]), *rows[count:]], caption, rewrite)
        for count in range(2, min(header_count, 8) + 1)
    )


def _remove_fillers(rows: list[Cells]) -> list[Cells]:
    """Blank out what pandas writes into empty cells."""
    header = ["" if cell == f"Unnamed: {index}" else cell for index, cell in enumerate(rows[0])]
    if header == rows[0]:
        return rows
    return [header, *(["" if cell in ("NaN", "nan", "NaT") else cell for cell in row] for row in rows[1:])]


def _remove_blanks(rows: list[Cells]) -> list[Cells]:
    """Remove the rows and columns without any text."""
    rows = list(filter(any, rows))
    if all(rows[0]) or len(set(map(len, rows))) > 1:
        return rows
    used = [index for index in range(len(rows[0])) if any(row[index] for row in rows)]
    return [[row[index] for index in used] for row in rows]


def _join_levels(levels: list[Cells]) -> Cells:
    return [" / ".join(dict.fromkeys(filter(None, column))) for column in zip(*levels, strict=True)]


def _compare_rows(rows: list[Cells], caption: str, rewrite: LexedContent) -> bool:
    header = rows[0]
    body = [row for row in rows[1:] if row != header]
    if isinstance(rewrite, LexedTable):
        return rewrite.rows == [header, *body] and caption.rstrip(":") == rewrite.caption.rstrip(":")
    labels = [label.lower() for label in header]
    if labels == _TRIPLE_HEADER:
        return caption.rstrip(":") == rewrite.caption and _compare_triples(body, rewrite)
    if labels in _PAIR_HEADERS:
        records = [[(label, value) for label, value in body]]
    else:
        records = [list(zip(header, row, strict=True)) for row in body]
    return _compare_records(LexedRecords(records, caption), _get_records(rewrite), rewrite.caption)
