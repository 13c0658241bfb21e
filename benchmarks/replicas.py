"""Success rate and latency of 300 requests through a proxy with default settings, with one of three replicas faulty.

python -m benchmarks.replicas [--concurrency 1 10 300] [--timeout 10]
"""

import argparse
import asyncio
import time
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.traffic import KEY, run_evenhand, run_mock_model

REQUEST_COUNT = 300
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


async def fail_request(request):
    return web.Response(status=500)


async def hang_generation(request):
    if request.method == "POST":
        await asyncio.Event().wait()
    return web.json_response({"data": []})


async def measure_requests(url, concurrency, timeout_seconds):
    """Return the latency of each request that succeeded."""
    remaining, latencies = iter(range(REQUEST_COUNT)), []

    async def send_requests(session):
        for _ in remaining:
            start_time = time.perf_counter()
            try:
                async with (
                    asyncio.timeout(timeout_seconds),
                    session.post(f"{url}/chat/completions", json=BODY) as response,
                ):
                    await response.read()
            except TimeoutError:
                continue
            if response.status == 200:
                latencies.append(time.perf_counter() - start_time)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers={"authorization": f"Bearer {KEY}"}) as session:
        await asyncio.gather(*(send_requests(session) for _ in range(concurrency)))
    return latencies


async def run_benchmark(concurrencies, timeout_seconds):
    async with RawTestServer(fail_request) as failing, RawTestServer(hang_generation) as hanging:
        with ExitStack() as stack:
            frozen, *healthy = (stack.enter_context(run_mock_model()) for _ in range(3))
            frozen.process.suspend()
            faults = {"500": failing.make_url("/v1"), "SIGSTOP": frozen.url, "hung engine": hanging.make_url("/v1")}
            for fault, url in faults.items():
                upstream = SimpleNamespace(url=",".join([str(url), *(server.url for server in healthy)]))
                for concurrency in concurrencies:
                    with run_evenhand(upstream) as proxy:
                        latencies = await measure_requests(proxy.url, concurrency, timeout_seconds)
                    print(
                        f"{fault}, concurrency {concurrency}: {len(latencies)} of {REQUEST_COUNT} succeeded; "
                        f"{sum(latency > 3 for latency in latencies)} took over 3 s, at most {max(latencies):.1f} s"
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 10, 300])
    parser.add_argument("--timeout", type=float, default=10, help="the clients' timeout in seconds")
    arguments = parser.parse_args()
    asyncio.run(run_benchmark(arguments.concurrency, arguments.timeout))
