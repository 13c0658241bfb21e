"""Reads rows from a user's CSV, TSV, JSON Lines, JSON or xlsx file."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenhand.datasets.workbook import read_sheets
from evenhand.errors import SetupError

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 20
_MAX_CELL_LENGTH = 10_000_000
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip")

_LocatedCells = tuple[str, list[str]]


class DataRow(NamedTuple):
    location: str
    """The path and line, for error messages: `cases.csv, line 3`."""
    fields: dict[str, Any]
    """A table's cells are stripped text. JSON values keep their types, and `str` gives a number as it was written."""


class _LiteralFloat(float):
    """A JSON number that keeps its spelling, so that the version `3.10` does not become `3.1`."""

    literal: str

    def __new__(cls, literal: Any) -> Self:
        number = super().__new__(cls, literal)
        number.literal = str(literal)
        return number

    def __str__(self) -> str:
        return self.literal


def read_rows(path: Path, header: Sequence[str] = ("question",), *, is_growing: bool = False) -> Iterator[DataRow]:
    """Yield the non-empty rows of `path`, or raise `SetupError` with the location and the cause.

    Args:
        path: The suffix selects the format. An unknown suffix is read as JSON Lines.
        header: Column names that identify a table's header row. Names are lower-cased, with `_` between words.
        is_growing: Whether another process is appending, in which case an unterminated last line is skipped.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise SetupError(f"{path}: {suffix} files are not supported. Save it as xlsx, CSV or JSON Lines.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            yield from _read_workbook(path, header)
        elif suffix in (".csv", ".tsv"):
            yield from _read_csv(path, header)
        else:
            yield from _read_json(path, is_growing)
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def _read_workbook(path: Path, header: Sequence[str]) -> Iterator[DataRow]:
    tables = [
        [(f"{path}, sheet {title!r}, row {number}", cells) for number, cells in enumerate(rows, 1)]
        for title, rows in read_sheets(path)
    ]
    if not (matching := [table for table in tables if _has_header(table, header)]):
        raise SetupError(f"{path} has no header with the columns {', '.join(header)} in any visible sheet.")
    for table in matching:
        yield from _label_cells(iter(table), header, "Add a name for that column.")


def _read_csv(path: Path, header: Sequence[str]) -> Iterator[DataRow]:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    text = path.read_bytes().decode("utf-8-sig")
    for delimiter in _DELIMITERS:
        if _has_header(_split_csv(path, text, delimiter, strict=False), header):
            table = _split_csv(path, text, delimiter, strict=True)
            return _label_cells(table, header, f"Quote each value that contains {delimiter!r}.")
    raise SetupError(f"{path} has no header with the columns {', '.join(header)}.")


def _split_csv(path: Path, text: str, delimiter: str, *, strict: bool) -> Iterator[_LocatedCells]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    location = f"{path}, line 1"
    try:
        for cells in reader:
            yield location, cells
            location = f"{path}, line {reader.line_num + 1}"
    except csv.Error as error:
        raise SetupError(
            f"{location}: a quote is not closed at the end of its cell ({error}). Close it, and double inner quotes."
        ) from None


def _parse_column_names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


def _has_header(table: Iterable[_LocatedCells], header: Sequence[str]) -> bool:
    return any(set(header) <= set(_parse_column_names(cells)) for _, cells in islice(table, _MAX_HEADER_ROW))


def _label_cells(table: Iterator[_LocatedCells], header: Sequence[str], advice: str) -> Iterator[DataRow]:
    names: list[str] = []
    for location, cells in table:
        if not names:
            if set(header) <= set(candidates := _parse_column_names(cells)):
                names = candidates
            if duplicate := next((name for name in names if name and names.count(name) > 1), None):
                raise SetupError(f"{location}: the column {duplicate!r} occurs twice.")
        elif any(cell.strip() for cell in cells[len(names) :]):
            raise SetupError(f"{location}: more cells than columns. {advice}")
        # Concatenated exports repeat the header.
        elif any(cell.strip() for cell in cells) and _parse_column_names(cells) != names:
            yield DataRow(location, {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name})


def _read_json(path: Path, is_growing: bool) -> Iterator[DataRow]:
    """Stream one object per line. If the first line is not an object, read the file as one JSON document."""
    with path.open(encoding="utf-8-sig") as file:
        is_first = True
        for number, line in enumerate(file, 1):
            if not line.strip() or (is_growing and not line.endswith("\n")):
                continue
            fields = None
            with suppress(ValueError, RecursionError):
                fields = json.loads(line, parse_float=_LiteralFloat)
            if isinstance(fields, dict):
                yield DataRow(f"{path}, line {number}", fields)
            elif is_first:
                yield from _parse_document(path, "\n" * (number - 1) + line + file.read())
            else:
                raise SetupError(f"{path}, line {number}: not a JSON object. The file must have one on each line.")
            is_first = False


def _parse_document(path: Path, text: str) -> Iterator[DataRow]:
    try:
        document = json.loads(text, parse_float=_LiteralFloat)
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}, line {error.lineno}: invalid JSON ({error.msg}, column {error.colno}).") from None
    except (ValueError, RecursionError):
        raise SetupError(f"{path}: the JSON is nested too deeply, or a number has too many digits.") from None
    for number, fields in enumerate(document if isinstance(document, list) else [document], 1):
        if not isinstance(fields, dict):
            raise SetupError(f"{path}, item {number}: not a JSON object.")
        yield DataRow(f"{path}, item {number}", fields)
