"""A bounded soak test on loopback: aborted streams, bad input, and an upstream that is killed and restarted.

python -m benchmarks.soak [--requests 100000]

It fails on a hang, a crossed response, growing memory, or counters that differ from what was sent.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from contextlib import ExitStack

import aiohttp

from benchmarks.proxy import HEADERS
from benchmarks.traffic import make_evidence_request, make_history_request, run_evenhand, run_mock_model
from tests.support.servers import Proxy

KINDS = {"plain": 60, "evidence": 15, "stream": 10, "aborted": 8, "bad body": 5, "bad key": 2}
BAD_BODIES = (b"{", b"[]", b'{"messages": 1}', b"\xff\xfe\x00", b"[" * 5000, b'{"messages": [{}], "evenhand": 1}')
CLIENT_COUNT = 32
MAX_SECONDS = 1800


async def send_request(session, url, index, rng):
    """Send one request. Return its kind and outcome: a status, `aborted` or `broken`."""
    [kind] = rng.choices(list(KINDS), list(KINDS.values()))
    make_request = (
        make_evidence_request if kind == "evidence" or (kind == "aborted" and index % 2) else make_history_request
    )
    fields = {
        "user": f"<{index}>",
        "stream": kind in ("stream", "aborted"),
        "max_tokens": 500 if kind == "aborted" else 5,
    }
    body = rng.choice(BAD_BODIES) if kind == "bad body" else json.dumps(make_request(rng, 2000) | fields).encode()
    try:
        async with session.post(url, data=body, headers={} if kind == "bad key" else HEADERS) as response:
            if response.status != 200:
                await response.read()
                return kind, str(response.status)
            content = await (response.content.readline() if kind == "aborted" else response.read())
            if b"upstream_failed" in content:
                return kind, "broken"
            assert f"<{index}>".encode() in content, "a crossed response"
            if kind == "aborted":
                response.close()
            return kind, "aborted" if kind == "aborted" else "200"
    except aiohttp.ClientPayloadError:
        return kind, "broken"


async def run_soak(proxy, request_count, restart_upstream):
    indexes, rng, outcomes, memory = iter(range(request_count)), random.Random(0), Counter(), []

    async def run_client(session):
        for index in indexes:
            if index and index % (request_count // 4) == 0:
                await asyncio.to_thread(restart_upstream)
            if index % (request_count // 10) == 0:
                memory.append(round(proxy.get_megabytes(), 1))
            outcomes[await send_request(session, f"{proxy.url}/chat/completions", index, rng)] += 1

    async with asyncio.timeout(MAX_SECONDS), aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)) as session:
        await asyncio.gather(*(run_client(session) for _ in range(CLIENT_COUNT)))
    await asyncio.sleep(2)
    return outcomes, [*memory, round(proxy.get_megabytes(), 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=100_000)
    request_count = parser.parse_args().requests
    with ExitStack() as stack:
        models = [stack.enter_context(run_mock_model())]
        proxy = stack.enter_context(run_evenhand(models[0]))

        def restart_upstream():
            models[-1].process.kill()
            models[-1].process.wait()
            models.append(stack.enter_context(run_mock_model(models[0].port)))

        start_time = time.perf_counter()
        outcomes, memory = asyncio.run(run_soak(proxy, request_count, restart_upstream))
        get_metric = Proxy(proxy.url.removesuffix("/v1")).get_metric
        observed = Counter()
        for (_, outcome), count in outcomes.items():
            observed[outcome] += count
        counted = {
            s: get_metric("evenhand_requests_total", HEADERS, status=s) for s in ("200", "400", "401", "499", "502")
        }
        in_flight = get_metric("evenhand_requests_in_flight", HEADERS)
    print(f"{request_count} requests in {time.perf_counter() - start_time:.0f} s, {len(models) - 1} upstream restarts")
    print(f"clients saw  {dict(sorted(observed.items()))}\nproxy counted {counted}\nmemory, MB    {memory}")
    assert sum(counted.values()) == request_count and in_flight == 0
    assert all(counted[status] == observed[status] for status in ("200", "400", "401"))
    # A stream that is aborted as its upstream dies may count as either.
    assert counted["499"] + counted["502"] == observed["aborted"] + observed["broken"] + observed["502"]
    assert memory[-1] <= memory[2] * 1.05, "memory grew"


if __name__ == "__main__":
    main()
