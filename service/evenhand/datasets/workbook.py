"""Reads an xlsx workbook's cells as the text that a spreadsheet displays."""

import re
import warnings
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from evenhand.errors import SetupError, require_extras

_MAX_UNCOMPRESSED_BYTES = 100_000_000
_MAX_CELL_COUNT = 5_000_000
_FORMAT_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^]-]*)[^]]*]|\[[^]]*]|[_*].'
    r"|(?P<integer>[#0](?:,?[#0])*)(?:\.(?P<fraction>[0#]*))?|(?P<literal>.)"
)


def read_sheets(path: Path) -> list[tuple[str, list[list[str]]]]:
    """Return the title and the rows of each visible sheet. A merged range repeats its value in each row."""
    with require_extras(f"Reading {path}", "audit"):
        from openpyxl import load_workbook
    try:
        with ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise SetupError(f"{path} is over {_MAX_UNCOMPRESSED_BYTES:,} bytes uncompressed. Save it as CSV.")
            workbook = load_workbook(path, data_only=True)
    except (BadZipFile, KeyError, ValueError, SyntaxError):
        raise SetupError(f"{path} is not an xlsx workbook, or it is encrypted.") from None
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if sum(sheet.max_row * sheet.max_column for sheet in sheets) > _MAX_CELL_COUNT:
        raise SetupError(f"{path} spans over {_MAX_CELL_COUNT:,} cells. Save it as CSV.")
    return [(sheet.title, _read_cells(sheet)) for sheet in sheets]


def _read_cells(sheet: Any) -> list[list[str]]:
    rows = [[_format_cell(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        # A spreadsheet keeps 15 significant digits.
        return _format_number(Decimal(f"{value:.15g}"), cell.number_format.split(";")[0])
    return str(value)


def _format_number(number: Decimal, number_format: str) -> str:
    """Apply the format's decimals, grouping, zero padding, percent sign and literal text, such as a unit."""
    tokens = list(_FORMAT_TOKEN.finditer(number_format))
    literals = {token["literal"] for token in tokens}
    # General, scientific, fraction and scaled formats give the stored number.
    if sum(bool(token["integer"]) for token in tokens) != 1 or literals & {",", "?"}:
        return f"{number:f}"
    magnitude = abs(number) * (100 if "%" in literals else 1)
    parts = [
        _format_digits(magnitude, token["integer"], token["fraction"] or "")
        if token["integer"]
        else token["quoted"] or token["escaped"] or token["currency"] or token["literal"] or ""
        for token in tokens
    ]
    return ("-" if number < 0 else "") + "".join(parts).strip()


def _format_digits(magnitude: Decimal, integer: str, fraction: str) -> str:
    with localcontext(rounding=ROUND_HALF_UP):
        whole, _, decimals = format(magnitude, f"{',' if ',' in integer else ''}.{len(fraction)}f").partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    return f"{whole.zfill(integer.count('0'))}.{decimals}".rstrip(".")
