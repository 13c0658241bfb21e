"""Classify cells and labels. Nothing here changes a value."""

import re
from collections.abc import Iterable
from typing import Literal

from evenhand_normalizers.annotations import collapse_whitespace, strip_annotations
from evenhand_normalizers.records import Row

CellType = Literal["blank", "number", "period", "text"]

SAMPLE_ROW_COUNT = 12
"""The number of rows from which a column's type is inferred."""

_PLACEHOLDERS = frozenset({"", "-", "--", "–", "—", "?", "n/a", "N/A", "NA", "NaN", "nan", "None", "null", "TBA"})
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(?:1[5-9]|20)\d\d"
_PERIOD_OR_NUMBER = re.compile(
    rf"""(?P<period>(?i:
           (?:FY|Q[1-4]|H[12]|fiscal)?\ ?{_YEAR}(?:\ ?[-–/]\ ?\d{{2,4}}|\ ?Q[1-4]|-\d\d-\d\d)?  # 2019, FY2019, 2019/20
         | (?:\d\d?\ )?{_MONTH}\ (?:\d\d?,?\ ?)?{_YEAR}                                       # 31 March 2019
         | (?:FY|F)\ ?\d\d | Q[1-4] | \d\d?[./]\d\d?[./]{_YEAR}))
       | [-−+±~≈<>≤≥(\s]{{0,3}}(?:[A-Z]{{0,3}}[$€£¥₹]\s{{0,3}})?[-−(]?[.,]?\d[\d.,:\s]*+\)?\s?\S{{0,8}}""",
    re.VERBOSE,
)
# Labels that start like numbers: `2019 (restated)`, `52 weeks`, `1st leg`, `$'000`.
_NUMERIC_LABEL = re.compile(r"(?:19|20)\d\d ?[^\d\s.,]|\d \d \d \d$|\d+ [^\W\d]{4}|\d[a-z]{2} |\D{1,4}000\D?$")

# Lowercase labels. A table in another language is parsed by position.
NAME_KEYS = frozenset({"name", "entity", "entity_name", "full name", "full_name", "nom", "nombre", "名称", "姓名"})
INDEX_KEYS = frozenset(
    {"id", "_id", "#", "no", "no.", "nr", "nr.", "№", "rank", "pos", "pos.", "position", "index", "row", "uuid"}
)
ATTRIBUTE_KEYS = frozenset(
    "attribute attributes property properties field key parameter feature features spec specification "
    "characteristic setting metric rule aspect predicate merkmal eigenschaft".split()
)
VALUE_KEYS = frozenset({"value", "values", "detail", "details", "information", "info", "data", "wert", "valeur"})
COMMON_LABELS = frozenset(
    "subject title type description date year country city status category notes source target text "
    "content role address email location author product model code owner company department capital "
    "team place region state language function purpose position price term result winner party school "
    "plan item".split()
).union(NAME_KEYS, INDEX_KEYS, ATTRIBUTE_KEYS, VALUE_KEYS)


def clean_row(cells: Row) -> Row:
    """Return `cells` with their whitespace collapsed."""
    joined = "|".join(cells)
    return list(map(str.strip if joined.isprintable() and "  " not in joined else collapse_whitespace, cells))


def classify_cell(cell: str) -> CellType:
    if cell in _PLACEHOLDERS:
        return "blank"
    if cell.isalpha():
        return "text"
    if cell.isdigit() and len(cell) != 4:
        return "number"
    cell = strip_annotations(cell, " ")
    match = len(cell) <= 32 and _PERIOD_OR_NUMBER.fullmatch(cell)
    if not match:
        return "text"
    return "period" if match.lastgroup else "number"


def classify_column(cells: Iterable[str]) -> CellType:
    """Return the most common type among the non-blank `cells`."""
    types: list[CellType] = [cell_type for cell_type in map(classify_cell, cells) if cell_type != "blank"]
    return max(dict.fromkeys(types), key=types.count, default="blank")


def is_figure(cell: str) -> bool:
    """Return whether `cell` is a number that could not be a column label."""
    return classify_cell(cell) == "number" and not _NUMERIC_LABEL.match(cell)


def is_sentence(text: str) -> bool:
    return text.endswith(("?", "!", "。")) or (text.endswith(".") and text.count(" ") >= 2)


def is_label(text: str) -> bool:
    return len(text) <= 60 and text.count(" ") <= 7 and not (text.endswith(".") and text.count(" ") >= 3)
