"""`evenhand conflicts`: the documents that disagree most often, read directly from the conflict log's database."""

import csv
import io
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.errors import ConflictLogUnavailable, EvenhandError
from evenhand.escaping import escape_formula, escape_terminal_line

if TYPE_CHECKING:
    from evenhand.monitoring.conflict_log.store import ConflictStore

_CSV_COLUMNS = (
    *("document_a", "document_b", "conflicts", "one_sided", "value_a", "value_b", "quote_a", "quote_b"),
    *("question", "kind", "last_seen", "entry_id"),
)
_DEFAULT_TEXT_LIMIT = 20


def show_conflicts(
    since: Annotated[
        str | None, typer.Option(help="A duration such as 12h or 7d, or an ISO 8601 time.", show_default="all")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="The number of pairs.", show_default="20; all in JSON and CSV")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    dismiss: Annotated[str | None, typer.Option(metavar="ID", help="Mark an entry or case as a false alarm.")] = None,
    confirm: Annotated[str | None, typer.Option(metavar="ID", help="Mark an entry or case as a real conflict.")] = None,
    withdraw: Annotated[str | None, typer.Option(metavar="ID", help="Undo the review of an entry or case.")] = None,
    cases: Annotated[bool, typer.Option("--cases", help="Print reviewed cases for `evenhand calibrate`.")] = False,
    config: Annotated[Path | None, typer.Option(help="The server's settings, for conflict_log.url.")] = None,
) -> None:
    """Rank the pairs of documents that disagree most often, or review and export the conflict log's entries."""
    from evenhand.monitoring.conflict_log.entries import parse_since

    reviews = [
        (target_id, review)
        for target_id, review in ((dismiss, "dismissed"), (confirm, "confirmed"), (withdraw, None))
        if target_id
    ]
    if as_json + as_csv + cases + len(reviews) > 1:
        raise EvenhandError("give only one of --json, --csv, --cases, --dismiss, --confirm and --withdraw")
    try:
        since_time = parse_since(since) if since else 0
    except ValueError as error:
        raise EvenhandError(f"--since {since}: {error}") from None
    store = _open_configured_store(config)
    try:
        if reviews:
            output = _apply_review(store, *reviews[0])
        elif cases:
            output = "".join(f"{json.dumps(case, ensure_ascii=False)}\n" for case in store.export_cases())
        elif as_json:
            output = json.dumps({"pairs": store.rank_pairs(limit=limit, since=since_time)}, indent=2) + "\n"
        elif as_csv:
            output = _format_csv(store.rank_pairs(limit=limit, since=since_time))
        else:
            output = _format_text(store.rank_pairs(limit=limit or _DEFAULT_TEXT_LIMIT, since=since_time))
    except ConflictLogUnavailable as error:
        raise EvenhandError(f"{error} {error.detail}") from None
    finally:
        store.close()
    sys.stdout.buffer.write(output.encode())
    sys.stdout.flush()


def _open_configured_store(config: Path | None) -> "ConflictStore":
    from evenhand.config.settings import load_settings
    from evenhand.monitoring.conflict_log.store import ConflictStore

    settings = load_settings(config).conflict_log
    if settings.url is None:
        raise EvenhandError(
            "conflict_log.url is not set: pass the server's --config, or set EVENHAND_CONFLICT_LOG__URL"
        )
    store = ConflictStore(settings.url.get_secret_value(), settings.max_age_days)
    if store.file_path and not store.file_path.exists():
        raise EvenhandError(f"{store.file_path.absolute()} does not exist; the server creates it at its start")
    return store


def _apply_review(store: "ConflictStore", target_id: str, review: str | None) -> str:
    is_entry_id = re.fullmatch(r"[0-9]{1,18}", target_id)
    if store.set_review(int(target_id) if is_entry_id else target_id, review) is None:
        raise EvenhandError(f"the conflict log has no entry or case with id {target_id}")
    return f"Conflict {target_id} is {review or 'unreviewed'}.\n"


def _flatten_pair(pair: dict[str, Any]) -> dict[str, Any]:
    """Return the `_CSV_COLUMNS` of a ranked pair, with each document's side in the latest conflict."""
    latest = pair["latest"]
    row = {"conflicts": pair["conflicts"], "one_sided": pair["one_sided"], "last_seen": latest["time"]}
    for suffix, document, side_index in zip("ab", pair["documents"], pair["sides"], strict=True):
        side = latest["sides"][side_index]
        row |= {f"document_{suffix}": document, f"value_{suffix}": side["value"], f"quote_{suffix}": side["quote"]}
    return row | {"question": latest["question"], "kind": latest["kind"], "entry_id": latest["id"]}


def _format_csv(pairs: Sequence[dict[str, Any]]) -> str:
    # The byte order mark makes Excel decode UTF-8.
    output = io.StringIO()
    output.write("\ufeff" + ",".join(_CSV_COLUMNS) + "\r\n")
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS)
    for row in map(_flatten_pair, pairs):
        cells = (row[column] for column in _CSV_COLUMNS)
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue()


def _format_text(pairs: Sequence[dict[str, Any]]) -> str:
    lines = []
    for rank, row in enumerate(map(_flatten_pair, pairs), 1):
        lines += [
            f"{rank}. Conflicts: {row['conflicts']:,}; answered one-sidedly: {row['one_sided']:,}",
            f"   {row['document_a']}: {row['value_a']}",
            f"   {row['document_b']}: {row['value_b']}",
            f"   Latest: entry {row['entry_id']}, {row['last_seen']}, {row['question'][-200:]}",
        ]
    return "".join(f"{escape_terminal_line(line)}\n" for line in lines) or "No conflict is logged in this period.\n"
