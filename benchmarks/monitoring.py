"""The monitor's CPU per request, and the conflict log's HTTP latency with a million entries.

python -m benchmarks.monitoring [--url URL_OF_AN_EMPTY_POSTGRESQL_DATABASE] [--rows 1000000]
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time

import httpx
import orjson
import sqlalchemy as sa
from prometheus_client import CollectorRegistry

from evenhand.api.app import create_app
from evenhand.config.monitoring import ConflictLogSettings, MonitorSettings
from evenhand.config.settings import Settings
from evenhand.detection.conflict import Conflict, ConflictSide, Detection, DetectionRequest
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.monitoring.conflict_log.entries import create_entry
from evenhand.monitoring.conflict_log.store import ConflictStore
from evenhand.monitoring.monitor import Exchange, LiveMonitor
from evenhand.pipeline.plan import Analysis, Plan
from evenhand_normalizers import Document

QUESTION = "How many days do customers have to return an item?"
COPY_COUNT = 25
COPY_SECONDS = 86400


def make_conflict(number):
    """Return conflict `number` with its chunks. Every fifth has two documents on one side."""
    values = ("30 days", "14 days", "14 days")[: 2 if number % 5 else 3]
    quotes = [f"Customers can return an item within {value} of its delivery." for value in values]
    texts = [quote + " Shipping is free for members." * 30 for quote in quotes]
    chunks = tuple(
        EvidenceChunk(0, text, Document(text, "text", ()), text, source=f"policies/{number}-{index}.md")
        for index, text in enumerate(texts)
    )
    sides = ConflictSide(values[0], (0,), quotes[0]), ConflictSide(values[1], tuple(range(1, len(values))), quotes[1])
    return Conflict("", "return period", sides), chunks


async def measure_monitor(url):
    conflict, chunks = make_conflict(1)
    response = orjson.dumps({"choices": [{"message": {"content": "One page says 30 days, another 14 days."}}]})
    for name, conflicts, log_url in (
        ("no conflict", (), None),
        ("judged", (conflict,), None),
        ("logged", (conflict,), url),
    ):
        monitor = LiveMonitor(
            CollectorRegistry(), MonitorSettings(), conflict_log_settings=ConflictLogSettings(url=log_url)
        )
        await monitor.start(["m"])
        plan, start = Plan({}, Analysis(QUESTION, chunks, Detection(conflicts), "rules")), time.process_time()
        for _ in range(100):
            for _ in range(10):
                monitor.metrics.record_plan("m", plan, is_answered=True)
                if monitor.needs_response(plan):
                    monitor.submit_exchange(plan, Exchange("m", "treated", response))
            await monitor.wait_until_idle()
        print(f"{name:28}{time.process_time() - start:8.2f} ms CPU per request")
        await monitor.aclose()


def fill_log(url, row_count):
    """Write one day of entries through the store, then copy it to the following days in SQL."""
    rng, store, day_count = random.Random(0), ConflictStore(url, 30), row_count // COPY_COUNT
    assert not store.list_entries(limit=1), "the database is not empty"
    start = time.time() - COPY_COUNT * COPY_SECONDS
    for offset in range(0, day_count, 1000):
        entries = []
        for index in range(offset, min(offset + 1000, day_count)):
            conflict, chunks = make_conflict(int(1e6 ** rng.random()))
            fields = {"request_id": f"{rng.getrandbits(128):x}", "caller": "", "model": "m", "is_doubtful": False}
            timestamp = start + COPY_SECONDS * index / day_count
            entry = create_entry(conflict, DetectionRequest(QUESTION, chunks), timestamp=timestamp, **fields)
            entries.append(entry._replace(verdict=rng.choice(("a", "both", "both"))))
        store.insert_entries(entries)
    store.close()
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for copy in range(1, COPY_COUNT):
            shifted = f"+ {copy * day_count}, time + {copy * COPY_SECONDS}"
            connection.exec_driver_sql(
                f"INSERT INTO conflict_entries SELECT id {shifted}, request_id || '-{copy}', caller, fingerprint, "
                f"verdict, content FROM conflict_entries WHERE id <= {day_count} ORDER BY id"
            )
            connection.exec_driver_sql(
                f"INSERT INTO conflict_pairs SELECT pair_key, entry_id {shifted}, one_sided, dismissed "
                f"FROM conflict_pairs WHERE entry_id <= {day_count}"
            )
        if engine.dialect.name == "postgresql":
            # Autovacuum does this on a log that grows at a normal rate.
            connection.exec_driver_sql("VACUUM ANALYZE")
        query = "SELECT max(entry_id), count(*), count(DISTINCT pair_key) FROM conflict_pairs"
        print("{:,} entries, {:,} pair rows, {:,} distinct pairs".format(*connection.exec_driver_sql(query).one()))
    engine.dispose()


async def measure_queries(url, row_count):
    # The app is not started, so it never connects to this upstream.
    app = create_app(Settings(upstream="http://127.0.0.1:1/v1", conflict_log={"url": url, "key": "key"}))
    options = {"base_url": "http://localhost", "headers": {"authorization": "Bearer key"}}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), **options) as client:

        async def measure_query(name, path="", **query):
            durations = []
            for _ in range(5):
                start = time.perf_counter()
                response = await client.get(f"/v1/evenhand/conflicts{path}", params=query)
                durations.append(1000 * (time.perf_counter() - start))
            print(f"{name:28}{statistics.median(durations):8.0f} ms median, {max(durations):.0f} maximum")
            return response.raise_for_status().json()

        top = (await measure_query("ranking", "/pairs"))["pairs"][0]
        rare = (await measure_query("ranking, offset 10,000", "/pairs", cursor=10_000))["pairs"]
        await measure_query("ranking, last 7 days", "/pairs", since="7d")
        await measure_query("first page")
        await measure_query("middle page", cursor=row_count // 2)
        await measure_query("page of the last minutes", since="2m")
        await measure_query("page of the top pair", pair=top["pair"])
        await measure_query("page of a rare pair", pair=(rare or [top])[0]["pair"])
        await measure_query("one request", request_id=top["latest"]["request_id"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="default: a temporary SQLite file")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure_monitor(f"sqlite:///{directory}/monitor.db"))
        url = arguments.url or f"sqlite:///{directory}/log.db"
        fill_log(url, arguments.rows)
        asyncio.run(measure_queries(url, arguments.rows))


if __name__ == "__main__":
    main()
