"""CPU time per request of Evenhand, a bare relay and the LiteLLM proxy, side by side on loopback.

python -m benchmarks.proxy [--litellm PATH_TO_ITS_EXECUTABLE] [--rounds 3] [--only REGEX]

LiteLLM's proxy needs an environment of its own: `pip install 'litellm[proxy]'`.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import aiohttp

from benchmarks.traffic import (
    KEY,
    convert_request,
    make_evidence_request,
    make_history_request,
    run_evenhand,
    run_mock_model,
    run_server,
)
from evenhand.backends.litellm import OFFLINE_IMPORT
from evenhand.protocol.registry import PROTOCOLS

HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
REQUEST_COUNTS = {8: 400, 80: 100, 800: 20}
"""Per round and without evidence, by size in KB."""
SLOW_SERVER_DIVISOR = 10


class BenchmarkCase(NamedTuple):
    path: str
    kilobytes: int
    has_evidence: bool
    request_count: int
    variant: str = ""
    concurrency: int = 1
    fields: dict | None = None
    separator: str = ". "

    @property
    def name(self):
        return f"{self.path}, {self.kilobytes} KB, {'evidence' if self.has_evidence else 'no evidence'}{self.variant}"


CASES = [
    BenchmarkCase(path, kilobytes, has_evidence, count // 5 if has_evidence else count)
    for path in PROTOCOLS
    for has_evidence in (False, True)
    for kilobytes, count in REQUEST_COUNTS.items()
] + [
    # Extraction skips a chat whose messages are one line each, and has to search this one.
    BenchmarkCase("chat/completions", 8, False, 400, ", multi-line", separator=".\n"),
    # A seed makes the mock model wait 20 ms, so that the requests overlap.
    BenchmarkCase("chat/completions", 8, False, 640, ", 64 concurrent", 64, {"seed": 1}),
    BenchmarkCase("chat/completions", 8, False, 15, ", stream of 100 chunks", fields={"stream": True}),
]


def make_bodies(case, rng, count):
    make_request = (
        make_evidence_request if case.has_evidence else partial(make_history_request, separator=case.separator)
    )
    requests = (convert_request(make_request(rng, case.kilobytes * 1000), case.path) for _ in range(count))
    return [json.dumps(request | (case.fields or {})).encode() for request in requests]


async def send_request(session, server, case, body):
    async with session.post(f"{server.url}/{case.path}", data=body, headers=HEADERS) as response:
        content = await response.read()
        assert response.status == 200 and b"47 m" in content, content[:500]
        # A request that skipped the pipeline would understate its cost.
        conflict_count = response.headers.get("x-evenhand-conflicts")
        assert conflict_count is None or (conflict_count != "0") == case.has_evidence


async def measure_cpu_milliseconds(server, case, bodies):
    pending = iter(bodies)

    async def run_client(session):
        for body in pending:
            await send_request(session, server, case, body)

    async with aiohttp.ClientSession() as session:
        start_seconds = server.get_cpu_seconds()
        await asyncio.gather(*(run_client(session) for _ in range(case.concurrency)))
        await asyncio.sleep(0.05)  # The judge runs after the answer, and counts too.
        return (server.get_cpu_seconds() - start_seconds) / len(bodies) * 1000


def measure_case(servers, case, rng, round_count):
    """Return each server's mean over the rounds, which run the servers in random order."""
    samples = {name: [] for name in servers}
    for server in servers.values():
        asyncio.run(measure_cpu_milliseconds(server, case, make_bodies(case, rng, 2)))
    for _ in range(round_count):
        bodies = make_bodies(case, rng, case.request_count)
        for name in rng.sample(list(servers), len(servers)):
            count = max(len(bodies) // SLOW_SERVER_DIVISOR, 3, case.concurrency) if name == "LiteLLM" else len(bodies)
            samples[name].append(asyncio.run(measure_cpu_milliseconds(servers[name], case, bodies[:count])))
    return {name: statistics.mean(values) for name, values in samples.items()}


def run_litellm(executable, upstream, directory):
    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": upstream.url, "api_key": "none"}}
    config = Path(directory, "litellm.yaml")
    config.write_text(json.dumps({"model_list": [model], "general_settings": {"master_key": KEY}}))
    return run_server(executable, "--config", config, "--host", "127.0.0.1", "--port", "{port}", env=OFFLINE_IMPORT)


def print_row(name, values):
    ratios = [values["Evenhand"] / (value or float("nan")) for server, value in values.items() if server != "Evenhand"]
    print(f"| {name} | {' | '.join(f'{value:.2f}' for value in (*values.values(), *ratios))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--litellm")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run only the cases whose name matches this regular expression")
    arguments = parser.parse_args()
    rng = random.Random(0)
    with ExitStack() as stack:
        upstream = stack.enter_context(run_mock_model())
        relay = run_server(sys.executable, "-m", "benchmarks.servers", "relay", "{port}", upstream.url)
        servers = {"Evenhand": stack.enter_context(run_evenhand(upstream)), "Bare relay": stack.enter_context(relay)}
        if arguments.litellm:
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            servers["LiteLLM"] = stack.enter_context(run_litellm(arguments.litellm, upstream, directory))
        columns = ["CPU ms per request", *servers, *(f"Evenhand / {name}" for name in list(servers)[1:])]
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for case in CASES:
            if re.search(arguments.only, case.name):
                print_row(case.name, measure_case(servers, case, rng, arguments.rounds))
        print_row("Start, CPU seconds", {name: server.start_cpu_seconds for name, server in servers.items()})
        print_row("Memory at start, MB", {name: server.start_megabytes for name, server in servers.items()})
        print_row("Memory afterwards, MB", {name: server.get_megabytes() for name, server in servers.items()})


if __name__ == "__main__":
    main()
