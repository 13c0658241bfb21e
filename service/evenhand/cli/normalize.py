"""`evenhand normalize`: rewrite one file of evidence."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from evenhand.errors import EvenhandError


class TargetFormat(StrEnum):
    text = "text"
    table = "table"
    infobox = "infobox"
    kg = "kg"


def normalize_file(
    file: Annotated[Path, typer.Argument(help="A UTF-8 text file, or - for standard input.", show_default=False)],
    to: Annotated[TargetFormat, typer.Option(help="The format to write each structure in.")] = TargetFormat.text,
) -> None:
    """Repair the tables, infoboxes and triples in a file and print them in one format. Prose is unchanged."""
    from evenhand_normalizers import MAX_CHARACTERS, read, rewrite_document

    document = read(_read_text(file, MAX_CHARACTERS))
    output, skipped = rewrite_document(document, to.value)
    sys.stdout.buffer.write(output.encode(errors="replace") + b"\n" * (not output.endswith("\n")))
    sys.stdout.flush()

    skip_reasons = {block.start: reason for block, reason in skipped}
    line_number, position = 1, 0
    for block in document.blocks:
        line_number += document.text.count("\n", position, block.start)
        position = block.start
        reason = skip_reasons.get(block.start)
        for message in [f"kept as it came: {reason.message}"] if reason else block.repairs:
            typer.echo(f"{file}:{line_number}: {message}", err=True)
    if to is not TargetFormat.text and document.format == "text":
        typer.echo(f"{file}: no table, infobox or triples found; prose is unchanged", err=True)


def _read_text(file: Path, max_length: int) -> str:
    try:
        with open(sys.stdin.fileno() if str(file) == "-" else file, encoding="utf-8-sig") as stream:  # noqa: PTH123
            text = stream.read(max_length + 1)
    except UnicodeDecodeError:
        raise EvenhandError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise EvenhandError(f"{file} contains NUL characters, so it is not UTF-8 text; save it as UTF-8")
    if len(text) > max_length:
        raise EvenhandError(f"{file} is over the limit of {max_length:,} characters")
    return text
