"""CPU for the same work through the library, HTTP, a stream and the command line.

python -m benchmarks.interfaces [--seed N]
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import time
from functools import partial

import httpx

from benchmarks.traffic import KEY, make_evidence_request, run_evenhand, run_mock_model
from evenhand.pipeline.planner import make_plan
from evenhand.pipeline.report import format_diff, report
from evenhand_normalizers import normalize

REQUEST_COUNTS = {8_000: 100, 80_000: 20, 800_000: 3}
"""By size. A command is started for only the first few."""
MAX_COMMAND_COUNT = 3


def get_content(body):
    return body["messages"][0]["content"]


def inspect_request(body):
    plan = make_plan(body)
    assert plan.conflicts
    return report(plan), format_diff(body, plan)


def run_command(name, format_input, body):
    subprocess.run(
        [sys.executable, "-m", "evenhand", name, "-"],
        input=format_input(body).encode(),
        capture_output=True,
        check=True,
    )


def get_children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_milliseconds(work, clock, bodies):
    start_seconds = clock()
    for body in bodies:
        work(body)
    time.sleep(0.2)  # The judge runs after the answer, and counts too.
    return (clock() - start_seconds) / len(bodies) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = random.Random(parser.parse_args().seed)
    with run_mock_model() as upstream, run_evenhand(upstream) as server:
        client = httpx.Client(base_url=server.url, headers={"authorization": f"Bearer {KEY}"}, timeout=60)

        def post_request(path, body, **fields):
            assert b"47 m" in client.post(path, json=body | fields).raise_for_status().content

        interfaces = {
            "`normalize`, library": (lambda body: normalize(get_content(body)), time.process_time),
            "`normalize`, command": (partial(run_command, "normalize", get_content), get_children_cpu_seconds),
            "`inspect`, library": (inspect_request, time.process_time),
            "`inspect`, HTTP": (partial(post_request, "evenhand/inspect"), server.get_cpu_seconds),
            "`inspect`, command": (partial(run_command, "inspect", json.dumps), get_children_cpu_seconds),
            "Chat, `make_plan` alone": (make_plan, time.process_time),
            "Chat, HTTP": (partial(post_request, "chat/completions"), server.get_cpu_seconds),
            "Chat, a stream of 10 chunks": (
                partial(post_request, "chat/completions", stream=True, max_tokens=10),
                server.get_cpu_seconds,
            ),
        }
        print("| CPU ms |", " | ".join(f"{size // 1000} KB" for size in REQUEST_COUNTS), "|\n|---|---|---|---|")
        for name, (work, clock) in interfaces.items():
            work(make_evidence_request(rng, 8_000))
            counts = {
                size: MAX_COMMAND_COUNT if clock is get_children_cpu_seconds else count
                for size, count in REQUEST_COUNTS.items()
            }
            samples = ([make_evidence_request(rng, size) for _ in range(count)] for size, count in counts.items())
            print(
                f"| {name} |", " | ".join(f"{measure_milliseconds(work, clock, bodies):.1f}" for bodies in samples), "|"
            )


if __name__ == "__main__":
    main()
