"""The conflict log's tables and queries, for SQLite and PostgreSQL. Every method blocks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from evenhand.errors import ConflictLogUnavailable, SetupError
from evenhand.monitoring.conflict_log.entries import LogEntry, list_document_pairs
from evenhand.monitoring.summary import format_timestamp
from evenhand.protocol.serialization import JsonObject

FORMAT_VERSION = 1
_TIMEOUT_SECONDS = 5
_DELETE_BATCH_SIZE = 2_000
_SCHEMA_LOCK_KEY = 0x6576656E68616E64

_metadata = sa.MetaData()
_versions = sa.Table("conflict_log_version", _metadata, sa.Column("version", sa.Integer, primary_key=True))
# Text from requests is stored as JSON in TEXT columns, because PostgreSQL rejects a raw NUL character.
_entries = sa.Table(
    "conflict_entries",
    _metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("time", sa.Double, nullable=False, index=True),
    sa.Column("request_id", sa.Text, nullable=False, index=True),
    sa.Column("caller", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False, index=True),
    sa.Column("verdict", sa.Text),
    sa.Column("content", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)
# One narrow row for each entry and pair of documents, so that the ranking reads no text and needs no join.
_pairs = sa.Table(
    "conflict_pairs",
    _metadata,
    sa.Column("pair_key", sa.BigInteger, primary_key=True),
    sa.Column("entry_id", sa.BigInteger, primary_key=True, index=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("one_sided", sa.SmallInteger, nullable=False),
    sa.Column("dismissed", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)
# One row for each distinct conflict, so that recurring chunks are stored once.
_cases = sa.Table(
    "conflict_cases",
    _metadata,
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("time", sa.Double, nullable=False, index=True),
    sa.Column("content", sa.Text, nullable=False),
    sa.Column("chunks", sa.Text, nullable=False),
    sa.Column("review", sa.Text, index=True),
)


class ConflictStore:
    """Connects on first use. Raises `ConflictLogUnavailable` while the database fails."""

    def __init__(self, url: str, max_age_days: float) -> None:
        self._engine = _create_engine(url)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        self._insert = sqlite.insert if self._is_sqlite else postgresql.insert
        self._max_age_seconds = max_age_days * 86400
        self._has_schema = False

    @property
    def file_path(self) -> Path | None:
        return Path(self._engine.url.database or "") if self._is_sqlite else None

    def close(self) -> None:
        self._engine.dispose()

    def insert_entries(self, entries: Sequence[LogEntry]) -> None:
        rows = [
            {
                "time": entry.time,
                "request_id": entry.request_id,
                "caller": entry.caller,
                "fingerprint": entry.fingerprint,
                "verdict": entry.verdict,
                "content": _encode_json(entry.content),
            }
            for entry in entries
        ]
        with self._begin_transaction() as connection:
            dismissed = self._upsert_cases(connection, entries)
            statement = _entries.insert().returning(_entries.c.id, sort_by_parameter_order=True)
            pair_rows = [
                {
                    "pair_key": pair_key,
                    "entry_id": entry_id,
                    "time": entry.time,
                    "one_sided": int(entry.verdict in ("a", "b")),
                    "dismissed": entry.fingerprint in dismissed,
                }
                for entry_id, entry in zip(connection.scalars(statement, rows).all(), entries, strict=True)
                if not entry.content["doubtful"]
                for pair_key in list_document_pairs(entry.content)
            ]
            if pair_rows:
                connection.execute(_pairs.insert(), pair_rows)

    def _upsert_cases(self, connection: sa.Connection, entries: Sequence[LogEntry]) -> set[str]:
        """Store each conflict's latest chunks, unless it is reviewed. Return the dismissed fingerprints."""
        latest = {entry.fingerprint: entry for entry in entries}
        # Sorted, so that two replicas lock rows in the same order and cannot deadlock.
        rows = [
            {
                "fingerprint": fingerprint,
                "time": entry.time,
                "content": _encode_json(entry.content),
                "chunks": _encode_json(entry.chunks),
            }
            for fingerprint, entry in sorted(latest.items())
        ]
        insert = self._insert(_cases)
        updates = {name: insert.excluded[name] for name in ("time", "content", "chunks")}
        connection.execute(
            insert.on_conflict_do_update(index_elements=["fingerprint"], set_=updates, where=_cases.c.review.is_(None)),
            rows,
        )
        return set(connection.scalars(_DISMISSED.where(_cases.c.fingerprint.in_(latest))))

    def list_entries(
        self,
        *,
        limit: int,
        since: float = 0,
        before_id: int | None = None,
        request_id: str | None = None,
        caller: str | None = None,
        pair_key: int | None = None,
    ) -> list[JsonObject]:
        """Return the newest entries that match every filter that is not None."""
        query = sa.select(_entries, _cases.c.review).outerjoin(_cases, _cases.c.fingerprint == _entries.c.fingerprint)
        order = _entries.c.id
        if pair_key is not None:
            order = _pairs.c.entry_id
            query = query.join(_pairs, order == _entries.c.id).where(_pairs.c.pair_key == pair_key)
        if before_id is not None:
            query = query.where(order < before_id)
        if request_id is not None:
            query = query.where(_entries.c.request_id == request_id)
        if caller is not None:
            query = query.where(_entries.c.caller == caller)
        since = self._clamp_since(since)
        with self._begin_transaction() as connection:
            # Ids follow time except within the judge's delay. A lower bound on the id ends the scan at `since`.
            earliest = sa.select(_entries.c.id).where(_entries.c.time >= since).order_by(_entries.c.time).limit(10_000)
            first_id = connection.scalar(sa.select(sa.func.min(earliest.subquery().c.id)))
            if first_id is None:
                return []
            # Adding 0 keeps the planner from choosing the time index, which would sort every match.
            query = query.where(order >= first_id, _entries.c.time + 0 >= since)
            return [_serialize_entry(row) for row in connection.execute(query.order_by(order.desc()).limit(limit))]

    def rank_pairs(
        self,
        *,
        limit: int | None,
        offset: int = 0,
        since: float = 0,
        order: Literal["conflicts", "one_sided"] = "conflicts",
    ) -> list[JsonObject]:
        """Return pairs of documents by descending count, without dismissed and doubtful conflicts."""
        counts = (
            sa.select(
                _pairs.c.pair_key,
                sa.func.count().label("conflicts"),
                sa.func.sum(_pairs.c.one_sided).label("one_sided"),
                sa.func.max(_pairs.c.entry_id).label("latest_id"),
            )
            .where(_pairs.c.time >= self._clamp_since(since), ~_pairs.c.dismissed)
            .group_by(_pairs.c.pair_key)
            .order_by(sa.desc(order), _pairs.c.pair_key)
            .limit(limit)
            .offset(offset)
            .subquery()
        )
        query = (
            sa.select(counts, _entries, _cases.c.review)
            .join_from(counts, _entries, _entries.c.id == counts.c.latest_id)
            .outerjoin(_cases, _cases.c.fingerprint == _entries.c.fingerprint)
            .order_by(counts.c[order].desc(), counts.c.pair_key)
        )
        with self._begin_transaction() as connection:
            return [_serialize_pair(row) for row in connection.execute(query)]

    def set_review(self, target_id: int | str, review: str | None) -> str | None:
        """Review a conflict in all its entries. Return its fingerprint, or None if `target_id` is unknown.

        `target_id` is the id of an entry, or that of an exported case, which outlives its entries.
        """
        id_column = _entries.c.id if isinstance(target_id, int) else _cases.c.fingerprint
        with self._begin_transaction() as connection:
            row = connection.execute(sa.select(id_column.table).where(id_column == target_id)).first()
            if row is None:
                return None
            case = _cases.update().where(_cases.c.fingerprint == row.fingerprint)
            connection.execute(case.values(review=review, content=row.content, time=time.time()))
            entry_ids = sa.select(_entries.c.id).where(_entries.c.fingerprint == row.fingerprint)
            pairs = _pairs.update().where(_pairs.c.entry_id.in_(entry_ids))
            connection.execute(pairs.values(dismissed=review == "dismissed"))
            return str(row.fingerprint)

    def load_dismissed(self) -> frozenset[str]:
        with self._begin_transaction() as connection:
            return frozenset(connection.scalars(_DISMISSED))

    def export_cases(self) -> list[JsonObject]:
        """Return the reviewed conflicts as rows for `evenhand calibrate --data`."""
        query = sa.select(_cases).where(_cases.c.review.in_(("confirmed", "dismissed")))
        with self._begin_transaction() as connection:
            return [_serialize_case(row) for row in connection.execute(query.order_by(_cases.c.fingerprint))]

    def delete_expired(self) -> bool:
        """Delete one batch past the age limit, and return whether more may remain. Reviewed cases do not expire."""
        cutoff = self._clamp_since(0)
        expired_entries = sa.select(_entries.c.id).where(_entries.c.time < cutoff).order_by(_entries.c.time)
        is_expired = sa.and_(_cases.c.time < cutoff, _cases.c.review.is_(None))
        expired_cases = sa.select(_cases.c.fingerprint).where(is_expired).limit(_DELETE_BATCH_SIZE).correlate(None)
        with self._begin_transaction() as connection:
            entry_ids = connection.scalars(expired_entries.limit(_DELETE_BATCH_SIZE)).all()
            connection.execute(_pairs.delete().where(_pairs.c.entry_id.in_(entry_ids)))
            connection.execute(_entries.delete().where(_entries.c.id.in_(entry_ids)))
            # The repeated condition spares a case that another replica updates during this statement.
            cases = _cases.delete().where(is_expired, _cases.c.fingerprint.in_(expired_cases))
            return max(len(entry_ids), connection.execute(cases).rowcount) == _DELETE_BATCH_SIZE

    def _clamp_since(self, since: float) -> float:
        return max(since, time.time() - self._max_age_seconds)

    @contextmanager
    def _begin_transaction(self) -> Iterator[sa.Connection]:
        try:
            if not self._has_schema or (self.file_path and not self.file_path.exists()):
                self._create_schema()
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            # The database may come back empty.
            self._has_schema = False
            cause = getattr(error, "orig", None) or error
            raise ConflictLogUnavailable(type(cause).__name__, str(cause).partition("\n")[0]) from None

    def _create_schema(self) -> None:
        if self.file_path:
            # Pooled connections would keep writing to a deleted file.
            self._engine.dispose()
            self.file_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.file_path.touch(0o600, exist_ok=False)
        with self._engine.begin() as connection:
            if not sa.inspect(connection).has_table(_versions.name):
                self._lock_schema(connection)
                _metadata.create_all(connection)
                connection.execute(self._insert(_versions).values(version=FORMAT_VERSION).on_conflict_do_nothing())
            version = connection.scalar(sa.select(sa.func.max(_versions.c.version)))
        if version != FORMAT_VERSION:
            raise SetupError(f"The conflict log has format version {version}; this release reads {FORMAT_VERSION}.")
        self._has_schema = True

    def _lock_schema(self, connection: sa.Connection) -> None:
        """Serialize table creation between workers and replicas that start together."""
        if self._is_sqlite:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK_KEY)))


_DISMISSED = sa.select(_cases.c.fingerprint).where(_cases.c.review == "dismissed")


def _create_engine(url_text: str) -> sa.Engine:
    try:
        url = sa.make_url(url_text)
    except (ArgumentError, ValueError):
        url = sa.URL.create("invalid")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        url = url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser()))
        return sa.create_engine(url, hide_parameters=True, connect_args={"timeout": _TIMEOUT_SECONDS})
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise SetupError("conflict_log.url must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.")
    defaults = {"connect_timeout": str(_TIMEOUT_SECONDS), "tcp_user_timeout": str(_TIMEOUT_SECONDS * 2000)}
    url = url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query))
    try:
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=2, max_overflow=2)
    except ImportError:
        raise SetupError("A PostgreSQL conflict_log.url needs psycopg: install evenhand[postgres].") from None


def _encode_json(value: object) -> str:
    return orjson.dumps(value).decode()


def _serialize_entry(row: sa.Row[Any]) -> JsonObject:
    return {
        "id": row.id,
        "time": format_timestamp(row.time),
        "request_id": row.request_id,
        **orjson.loads(row.content),
        "verdict": row.verdict,
        "review": row.review,
    }


def _serialize_pair(row: sa.Row[Any]) -> JsonObject:
    latest = _serialize_entry(row)
    documents, side_indexes = zip(*list_document_pairs(latest)[row.pair_key], strict=True)
    return {
        "pair": str(row.pair_key),
        "documents": list(documents),
        "sides": list(side_indexes),
        "conflicts": row.conflicts,
        "one_sided": row.one_sided,
        "latest": latest,
    }


def _serialize_case(row: sa.Row[Any]) -> JsonObject:
    content, is_conflict = orjson.loads(row.content), row.review == "confirmed"
    return {
        "id": row.fingerprint,
        # A case needs a question, and a request may have none.
        "question": content["question"] or f"{content['subject']} {content['attribute']}?".strip(),
        "chunks": orjson.loads(row.chunks),
        "conflict": is_conflict,
        "values": [side["value"] for side in content["sides"]] if is_conflict else [],
    }
