"""Split rows whose delimiters were corrupted, where only one split is possible.

A delimiter is between two spaces, and corruption replaces each of its characters by other punctuation, a space or
nothing. A remnant such as ` & ` may also be part of a value, so all splits of all rows are enumerated.
"""

import re
from collections.abc import Sequence

from evenhand_normalizers.corruption import LOOK_ALIKES, PUNCTUATION
from evenhand_normalizers.records import Row
from evenhand_normalizers.tables.cells import classify_cell

REPAIR = "restored damaged delimiters"
MARK = r"(?:[^\w\s]|[_ǃ])"
"""Any one character that is not a letter, a digit or whitespace."""
PIPES = "|" + LOOK_ALIKES["|"]
BARS = PIPES + "!" + LOOK_ALIKES["!"]

_REMNANT = re.escape(BARS + PUNCTUATION)
_DELIMITER_START = re.compile(rf" (?=[{_REMNANT} ]{{0,2}} )")
_DELIMITER = re.compile(rf" [{_REMNANT} ]* ")
# What is never inside a value: a separate bar or pair of different remnants; two spaces, or a separate symbol that
# text does not use between words. After a year, the last two may be a corrupted dash.
_NOT_IN_VALUE = re.compile(
    rf"(?<!\S)(?:[{BARS}]{MARK}?|{MARK}[{BARS}]|([{_REMNANT}])(?!\1)[{_REMNANT}])(?!\S)|    "
    r"|(?<!(?:1[5-9]|20)\d\d)(?<! ) (?: |[\^\\?] |[#~] \D)"
)
_NOT_IN_LABEL = re.compile(rf"(?<!\S)(?![&/#](?!\S))[{_REMNANT}]{{1,2}}(?!\S)|  ")
_LONE_REMNANT = re.compile(rf" [{_REMNANT}] ")
_DASH_REMNANT = re.compile(rf"(?<=[^\s{BARS}]) [{re.escape(PUNCTUATION)} ]? (?=[^\s{BARS}])")
_CORRUPTED_WORD = re.compile(rf"[－{LOOK_ALIKES['!']}]| _ |[^\W\d][#*~^@\\?;][^\W\d]|\d[#*~^@\\?&_]\d")
_MAX_DELIMITER_COUNT = 1000
_MAX_DELIMITERS_PER_CELL = 40
_MAX_STEPS_PER_CHARACTER = 10

Splits = dict[int, list[Row]]
"""For each possible number of cells, the ways to split a line into that many."""


def enumerate_splits(line: str, delimiter_length: int, *, is_header: bool = False) -> Splits:
    """Return the splits of `line`, which starts and ends with a delimiter, or none if there are too many."""
    line = " " + line + " "
    delimiters = _find_delimiters(line, delimiter_length)
    partial_rows: dict[int, list[Row]] = {end: [[]] for start, end in delimiters if not start}
    step_budget = _MAX_STEPS_PER_CHARACTER * len(line) if len(delimiters) <= _MAX_DELIMITER_COUNT else -1
    for index, (start, end) in enumerate(delimiters):
        if step_budget < 0:
            return {}
        previous = delimiters[max(0, index - _MAX_DELIMITERS_PER_CELL) : index]
        for cell_start in {offset for _, offset in previous if offset <= start and offset in partial_rows}:
            cell = line[cell_start:start]
            is_one_delimiter = not cell and delimiter_length > 1 and line[start - 2 : end].isspace()
            if not is_one_delimiter and _is_cell(cell, is_header):
                partial_rows.setdefault(end, []).extend([*cells, cell] for cells in partial_rows[cell_start])
                step_budget -= len(partial_rows[cell_start])
    return _group_by_width(partial_rows.get(len(line), []))


def _group_by_width(rows: list[Row]) -> Splits:
    splits: Splits = {}
    for cells in dict.fromkeys(map(tuple, rows)):
        splits.setdefault(len(cells), []).append(list(cells))
    return splits


def select_unique_split(line_splits: Sequence[Splits]) -> list[Row] | None:
    """Return the rows if exactly one width is possible for all lines, and each line has one split of that width."""
    header_splits = {width: [row for row in rows if all(row[1:])] for width, rows in line_splits[0].items()}
    widths = {width for width, rows in header_splits.items() if rows}.intersection(*line_splits)
    if len(widths) != 1:
        return None
    width = widths.pop()
    candidates = [header_splits[width], *_keep_numeric_columns([splits[width] for splits in line_splits[1:]])]
    if any(len(rows) != 1 for rows in candidates):
        return None
    selected = [row for (row,) in candidates]
    return None if _has_corrupted_values(selected) else selected


def _has_corrupted_values(rows: list[Row]) -> bool:
    """In such rows, a dash in a value may have been taken for a delimiter, and a delimiter for text."""
    text = "\n".join(map("\n".join, rows))
    return "  " in text or bool(_CORRUPTED_WORD.search(text) and _LONE_REMNANT.search(text))


def may_have_lost_dashes(rows: list[Row], row_lines: Sequence[str]) -> bool:
    """Return whether a delimiter of `row_lines` may be a corrupted dash, and a mark inside `rows` the real delimiter.

    An intact hyphen shows that the values were not corrupted.
    """
    values = "\n".join(map("\n".join, rows))
    mark_count = len(_DASH_REMNANT.findall(values))
    return "-" not in values and 0 < mark_count < len(_DASH_REMNANT.findall("\n".join(row_lines)))


def _keep_numeric_columns(candidates: list[list[Row]]) -> list[list[Row]]:
    """Of a row's splits, discard those with text in a column where all unambiguous rows have a number."""
    columns = zip(*(rows[0] for rows in candidates if len(rows) == 1), strict=True)
    numeric = [index for index, cells in enumerate(columns) if all(map(_is_numeric, cells))]
    return [
        [row for row in rows if len(rows) == 1 or all(_is_numeric(row[index]) for index in numeric)]
        for rows in candidates
    ]


def _is_numeric(cell: str) -> bool:
    return classify_cell(cell) in ("number", "period") and not _LONE_REMNANT.search(cell)


def _find_delimiters(line: str, delimiter_length: int) -> list[tuple[int, int]]:
    spans = [
        (start, end)
        for start in (match.start() for match in _DELIMITER_START.finditer(line))
        for end in range(start + 2, min(start + 2 + delimiter_length, len(line)) + 1)
        if _DELIMITER.fullmatch(line, start, end)
    ]
    # In ` #  `, the mark is part of the delimiter, not the end of a value before two spaces.
    marked = {span for span in spans if span[1] - span[0] == 4 and not line[span[0] : span[1]].isspace()}
    return [(s, e) for s, e in spans if e - s > 2 or marked.isdisjoint({(s - 2, e), (s, e + 2)})]


def _is_cell(text: str, is_header: bool) -> bool:
    return text == text.strip() and not _NOT_IN_VALUE.search(text) and not (is_header and _NOT_IN_LABEL.search(text))
