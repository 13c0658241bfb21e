"""The conflict log's store and writer, on SQLite and on a real PostgreSQL server."""

import asyncio
import shutil
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from evenhand.detection.conflict import Conflict, ConflictSide, DetectionRequest
from evenhand.errors import SetupError
from evenhand.monitoring.conflict_log import service
from evenhand.monitoring.conflict_log.entries import compute_fingerprint, create_entry, get_document_name
from evenhand.monitoring.conflict_log.store import ConflictStore
from tests.monitoring.samples import (
    CONFLICT,
    QUESTION,
    get_counts,
    make_chunk,
    make_conflict,
    make_entry,
    make_exchange,
    make_plan,
)

DAY = 86400


@pytest.fixture
def store(database_url):
    with closing(ConflictStore(database_url, max_age_days=30)) as store:
        yield store


def summarize_ranking(store, **options):
    pairs = store.rank_pairs(**{"limit": None} | options)
    return [(*pair["documents"], pair["conflicts"], pair["one_sided"]) for pair in pairs]


async def submit_conflict(monitor):
    monitor.submit_exchange(make_plan(), make_exchange("1911"))
    await monitor.wait_until_idle()


async def list_entries(monitor):
    return await monitor.conflict_log.query_store(lambda store: store.list_entries(limit=100))


def test_entry_round_trips_with_any_text(store):
    question = "'; DROP TABLE conflict_entries; -- \0 %s :name 多少 🙂"
    store.insert_entries([make_entry(question=question, verdict="a")._replace(time=4e9)])
    assert store.list_entries(limit=5) == [
        {
            "id": 1,
            "time": "2096-10-02T07:06:40.000+00:00",
            "request_id": "r1",
            "model": "m",
            "question": question,
            "subject": "Orlen Tower",
            "attribute": "opened",
            "kind": "contradiction",
            "confidence": 1,
            "detector": "rules",
            "doubtful": False,
            "sides": [
                {
                    "value": value,
                    "quote": f"It opened in {value}.",
                    "sources": [{"document": document, "id": "", "date": "2024"}],
                    "current": False,
                }
                for value, document in (("1911", "a.md"), ("1913", "b.md"))
            ],
            "verdict": "a",
            "review": None,
        }
    ]


def test_ranking_orders_pages_and_filters_pairs(store):
    store.insert_entries(
        [
            *[make_entry(age=3 * DAY)] * 3,
            make_entry(("b.md", "a.md"), ("1913", "1911"), verdict="b"),
            *[make_entry(("c.md", "d.md"), verdict="a")] * 2,
            make_entry(("e.md", "f.md"), is_doubtful=True),
        ]
    )
    first, second = ("a.md", "b.md", 4, 1), ("c.md", "d.md", 2, 2)
    assert summarize_ranking(store) == [first, second]
    assert summarize_ranking(store, order="one_sided") == [second, first]
    assert summarize_ranking(store, limit=1, offset=1) == [second]
    assert summarize_ranking(store, since=time.time() - DAY) == [second, ("a.md", "b.md", 1, 1)]
    top = store.rank_pairs(limit=1)[0]
    assert [top["latest"]["sides"][index]["value"] for index in top["sides"]] == ["1911", "1913"]
    assert [entry["id"] for entry in store.list_entries(limit=2, pair_key=int(top["pair"]), before_id=4)] == [3, 2]


def test_three_sides_give_three_pairs(store):
    store.insert_entries([make_entry(("a", "b", "c"), ("1", "2", "3"))])
    assert sorted(row[:2] for row in summarize_ranking(store)) == [("a", "b"), ("a", "c"), ("b", "c")]


def test_dismissal_leaves_ranking_until_withdrawn(store):
    store.insert_entries([make_entry(), make_entry(), make_entry(values=("1911", "1999"))])
    assert {store.set_review(1, "dismissed")} == store.load_dismissed() == {make_entry().fingerprint}
    store.insert_entries([make_entry()])
    assert summarize_ranking(store) == [("a.md", "b.md", 1, 0)]
    assert [entry["review"] for entry in store.list_entries(limit=9)] == ["dismissed", None, "dismissed", "dismissed"]
    store.set_review(2, None)
    assert (summarize_ranking(store), store.load_dismissed()) == ([("a.md", "b.md", 4, 0)], set())
    assert store.set_review(99, "dismissed") is None


def test_export_has_reviewed_question_and_chunks(store):
    store.insert_entries(
        [make_entry(), make_entry(question="Later?"), make_entry(values=("1", "2")), make_entry(("x", "y"))]
    )
    store.set_review(1, "confirmed")
    store.set_review(3, "dismissed")
    store.insert_entries([make_entry(question="Latest?")])
    false_alarm, conflict = sorted(store.export_cases(), key=lambda case: case["conflict"])
    assert (false_alarm["conflict"], false_alarm["values"]) == (False, [])
    assert conflict == {
        "id": make_entry().fingerprint,
        "question": QUESTION,
        "chunks": [
            {"source": "a.md", "date": "2024", "text": "It opened in 1911."},
            {"source": "b.md", "date": "2024", "text": "It opened in 1913."},
        ],
        "conflict": True,
        "values": ["1911", "1913"],
    }


def test_age_limit_deletes_entries_and_keeps_reviews(store, database_url):
    store.insert_entries([make_entry(age=40 * DAY), make_entry(("c", "d"), age=40 * DAY), make_entry(("e", "f"))])
    store.set_review(1, "dismissed")
    assert summarize_ranking(store) == [("e", "f", 1, 0)]
    assert not store.delete_expired()
    with closing(ConflictStore(database_url, max_age_days=999)) as unlimited:
        assert [entry["id"] for entry in unlimited.list_entries(limit=9)] == [3]
        assert summarize_ranking(unlimited) == [("e", "f", 1, 0)]
    (case,) = store.export_cases()
    assert store.load_dismissed() == {case["id"]}
    assert store.set_review(make_entry(("c", "d")).fingerprint, None) is None
    store.set_review(case["id"], None)
    assert not store.load_dismissed()


def test_lone_surrogate_is_replaced(store):
    store.insert_entries([make_entry(("\ud800.md", ""), ("\ud801", "\ud802"), question="\udfff")])
    assert store.rank_pairs(limit=1)[0]["latest"]["question"] == "?"


def test_replicas_start_and_write_concurrently(store, database_url):
    def write_entries(index):
        entries = [make_entry((f"{number}", "z")) for number in range(20)]
        with closing(ConflictStore(database_url, 30)) as replica:
            for _ in range(3):
                replica.insert_entries(entries[:: 1 if index % 2 else -1])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_entries, range(4)))
    assert [row[2] for row in summarize_ranking(store)] == [12] * 20


async def test_monitor_logs_verdict_of_judged_conflict_and_doubtful_conflicts(start_monitor, registry, database_url):
    height, width = (make_conflict((first, (0,)), (second, (1,))) for first, second in (("88", "92"), ("5", "7")))
    monitor = await start_monitor(url=database_url)
    monitor.submit_exchange(make_plan(conflicts=(CONFLICT, height), doubtful=(width,)), make_exchange("It is 92."))
    await monitor.wait_until_idle()
    entries = [
        (entry["sides"][0]["value"], entry["verdict"], entry["doubtful"]) for entry in await list_entries(monitor)
    ]
    assert entries == [("5", None, True), ("88", "b", False), ("1911", None, False)]
    assert get_counts(registry, "conflict_log_entries") == {("written",): 3}


async def test_dismissal_reaches_other_replica(start_monitor, database_url, monkeypatch):
    monkeypatch.setattr(service, "REFRESH_SECONDS", 0.02)
    first, second = [await start_monitor(url=database_url) for _ in range(2)]
    await submit_conflict(first)
    await first.conflict_log.set_review(1, "dismissed")
    assert first.conflict_log.is_dismissed(CONFLICT, make_plan().evidence)
    async with asyncio.timeout(20):
        while not second.conflict_log.is_dismissed(CONFLICT, make_plan().evidence):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_shutdown_writes_queued_entries(start_monitor, database_url, store):
    monitor = await start_monitor(url=database_url)
    monitor.submit_exchange(make_plan(), make_exchange("1911"))
    await monitor.aclose()
    assert [entry["verdict"] for entry in store.list_entries(limit=9)] == ["a"]


@pytest.mark.deploy
async def test_postgres_outage_drops_entries_then_recovers(start_monitor, registry, postgres, caplog):
    url = postgres.create_database()
    postgres.stop()
    try:
        monitor = await start_monitor(url=url.replace("evenhand@", "evenhand:hunter2@"))
        await submit_conflict(monitor)
    finally:
        postgres.start()
    await submit_conflict(monitor)
    assert get_counts(registry, "conflict_log_entries") == {("dropped",): 1, ("written",): 1}
    assert caplog.text.count("drops its entries") == 1
    assert "hunter2" not in caplog.text


async def test_full_sqlite_database_drops_entries_without_logging_text(start_monitor, registry, tmp_path, caplog):
    monitor = await start_monitor(url=f"sqlite:///{tmp_path}/log.db")
    with monitor.conflict_log._store._engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count=1")
    monitor.conflict_log.add_entries([make_entry(question="secret " * 200)] * 100, {})
    await monitor.wait_until_idle()
    assert get_counts(registry, "conflict_log_entries") == {("dropped",): 100}
    assert "full" in caplog.text
    assert "secret" not in caplog.text


async def test_full_queue_drops_entries(start_monitor, registry, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "MAX_PENDING_COUNT", 3)
    monitor = await start_monitor(url=f"sqlite:///{tmp_path}/log.db")
    monitor.conflict_log.add_entries([make_entry()] * 5, {})
    await monitor.wait_until_idle()
    assert get_counts(registry, "conflict_log_entries") == {("dropped",): 2, ("written",): 3}


async def test_deleted_sqlite_file_is_recreated_private(start_monitor, tmp_path):
    path = tmp_path / "log/conflicts.db"
    monitor = await start_monitor(url=f"sqlite:///{path}")
    await submit_conflict(monitor)
    shutil.rmtree(path.parent)
    await submit_conflict(monitor)
    assert len(await list_entries(monitor)) == 1
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


async def test_unknown_format_version_fails_start(start_monitor, tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.executescript(
            "CREATE TABLE conflict_log_version (version); INSERT INTO conflict_log_version VALUES (2)"
        )
    with pytest.raises(SetupError, match="format version 2"):
        await start_monitor(url=f"sqlite:///{tmp_path}/log.db")


@pytest.mark.parametrize(
    "url", ["conflicts.db", "sqlite://", "mysql://user:hunter2@127.0.0.1/log", "postgresql://h:hunter2"]
)
def test_unsupported_url_is_rejected_without_echo(url):
    with pytest.raises(SetupError, match=r"conflict_log\.url must be") as raised:
        ConflictStore(url, 30)
    assert "hunter2" not in str(raised.value)


def test_fingerprint_ignores_chunk_order_and_positional_ids():
    def compute(*texts):
        chunks = [make_chunk(text, id=f"doc_{number}") for number, text in enumerate(texts, 1)]
        return compute_fingerprint(make_conflict(*((text[-4:], (index,)) for index, text in enumerate(texts))), chunks)

    assert compute("Opened 1911", "Opened 1913") == compute("Opened 1913", "Opened 1911")
    assert compute("Opened 1911", "Opened 1913") != compute("Closed 1911", "Closed 1913")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"source": "hr.pdf", "title": "HR"}, "hr.pdf"),
        ({"title": "HR", "id": "kb-4711"}, "HR"),
        ({"id": "kb-4711"}, "kb-4711"),
        ({"id": "1"}, "secret text… #"),
    ],
)
def test_document_name_precedence(fields, expected):
    assert get_document_name([make_chunk(**fields)], 0).startswith(expected)


def test_long_chunk_is_truncated_around_its_quote():
    chunks = (make_chunk("filler " * 50_000 + "It opened in 1911." + " filler" * 50_000), make_chunk("1913"))
    conflict = Conflict("", "", (ConflictSide("1911", (0,), "It opened in 1911."), ConflictSide("1913", (1,))))
    fields = {"timestamp": 0, "request_id": "", "caller": "", "model": "", "is_doubtful": False}
    entry = create_entry(conflict, DetectionRequest(QUESTION, chunks), **fields)
    assert "It opened in 1911." in entry.chunks[0]["text"]
    assert entry.text_length < 20_000
