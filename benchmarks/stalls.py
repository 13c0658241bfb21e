"""Latency of a small request beside each kind of large one, as a ratio to its latency alone.

python -m benchmarks.stalls [--request FILE ...]
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from pathlib import Path

import aiohttp

from benchmarks.traffic import KEY, make_evidence_request, make_history_request, run_evenhand, run_mock_model
from evenhand.pipeline.planner import MAX_INLINE_SIZE

HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
ROUND_COUNT = 3
PAUSE_SECONDS = 0.002


def make_document_request(*texts):
    documents = "".join(f'<document id="{n}">\n{text}\n</document>\n' for n, text in enumerate(texts, 1))
    return {"model": "m", "messages": [{"role": "user", "content": f"{documents}\nWhat is the height of Tower 7?"}]}


def make_table(row_count, height):
    return "| Tower | Height |\n|---|---|\n" + "\n".join(f"| Tower {n} | {height + n} m |" for n in range(row_count))


def make_large_requests(rng):
    records = (f"name: Tower {n}\nheight: {n} m\nfloors: {n % 90}" for n in range(4900))
    wide_records = (
        "name: Tower 7\n" + "\n".join(f"height {n}: {n + offset} m" for n in range(900)) for offset in (0, 1)
    )
    inline_row_count = MAX_INLINE_SIZE // 200
    return {
        "Tables just under the inline limit": make_document_request(*(make_table(inline_row_count, n) for n in (1, 2))),
        "Two records of 900 fields": make_document_request(*wide_records),
        "80 KB of mixed evidence": make_evidence_request(rng, 80_000),
        "1.9 MB of mixed evidence": make_evidence_request(rng, 1_800_000),
        "Two tables of 35,000 rows": make_document_request(make_table(35_000, 1), make_table(35_000, 2)),
        "4,900 chunks": make_document_request(*records),
        "1.9 MB of chat": make_history_request(rng, 1_900_000),
    }


async def measure_latency(session, url, body):
    start_time = time.perf_counter()
    async with session.post(url, data=body, headers=HEADERS) as response:
        await response.read()
        assert response.status == 200, response.status
    return time.perf_counter() - start_time


async def measure_beside(session, url, small_body, task):
    """Return the latencies of consecutive small requests until `task` is done."""
    latencies = [await measure_latency(session, url, small_body)]
    while not task.done():
        await asyncio.sleep(PAUSE_SECONDS)
        latencies.append(await measure_latency(session, url, small_body))
    await task
    return latencies


async def print_table(url, requests, small_body):
    async with aiohttp.ClientSession() as session:
        await measure_latency(session, url, json.dumps(requests["80 KB of mixed evidence"]))
        alone = statistics.median(await measure_beside(session, url, small_body, asyncio.create_task(asyncio.sleep(1))))
        print(f"Alone: {alone * 1e3:.2f} ms. Worst latency: the median of {ROUND_COUNT} rounds' maximums.\n")
        print("| Beside | Median / alone | Worst / alone |\n|---|---|---|")
        # The first row shows how much of the worst latency the machine itself adds.
        for name, request in {"Nothing, for 1 s": None, **requests}.items():
            body, rounds = json.dumps(request).encode(), []
            for _ in range(ROUND_COUNT):
                task = asyncio.create_task(measure_latency(session, url, body) if request else asyncio.sleep(1))
                rounds.append(await measure_beside(session, url, small_body, task))
            median = statistics.median(latency for latencies in rounds for latency in latencies)
            print(f"| {name} | {median / alone:.1f} | {statistics.median(map(max, rounds)) / alone:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--request", type=Path, action="append", default=[], help="A further large request, as JSON.")
    rng = random.Random(0)
    requests = make_large_requests(rng)
    requests |= {path.name: json.loads(path.read_bytes()) for path in parser.parse_args().request}
    small_body = json.dumps(make_history_request(rng, 500)).encode()
    with run_mock_model() as upstream, run_evenhand(upstream) as server:
        asyncio.run(print_table(f"{server.url}/chat/completions", requests, small_body))


if __name__ == "__main__":
    main()
