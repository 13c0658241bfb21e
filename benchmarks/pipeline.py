"""CPU time of `make_plan` by stage, and on pathological input.

python -m benchmarks.pipeline [speed] [stress]
"""

import argparse
import json
import random
import statistics
import time
from bisect import bisect_left

from benchmarks.traffic import make_evidence_request, make_history_request
from evenhand.config.options import Options
from evenhand.pipeline.planner import MAX_INLINE_SIZE, make_plan
from evenhand.pipeline.projection import exceeds_size
from tests.pipeline.layouts import (
    QUESTION,
    make_chat_request,
    make_system_message,
    make_tool_request,
    make_user_message,
)

OPTIONS = Options(detect="rules")
FRAGMENTS = (
    *("<source>", "<source id=", '<a b="', "</source>\n", "<context>\n", "<doc>a b</doc>\n", "<a>\n<b>\n</a>\n", "<"),
    *("[1] a b\n", "[1] a b.\n\n", "[1] a b.\n[2] c d.\nQuestion: e\nAnswer: f\n", "Source 1:\n", "[", "1. a b\n"),
    *("ID: 1\n├── a: b\n", "a.pdf#page=1: b c\n", "Content: a\n", "Content: a b\nSource: c\n", "Source: a.md\nb c\n\n"),
    *("------\n", "------\na b\n", "-----A-----\nid|b\n", '"""\n', "```\n", "```json\n{}\n```\n", "Context:\n", "a:\n"),
    *("Question: a\n", "Question: a\nAnswer: b\n", "file_path: a\n\nb c\n\n", "a: b\n", "[[ ## a ## ]]\n", "[1] «"),
    *("«««\n", "\n", " ", "\n ", "a", "a\n\n", "{{\n\n", "{", '{"a":', '{"text": "a b c"},', '"', "\\", "a b.pdf "),
    *("The Ash-5 has a volume of 4 l. ", "The Ash-5 volume is 4 l.\n", "|1|2|\n", "1,2\n", "(a, b, 1)\n"),
)
POSITIONS = {
    "user": lambda text: make_chat_request(make_user_message(f"{text}\n\n{QUESTION}")),
    "system": lambda text: make_chat_request(
        make_system_message(f"Sources:\n{text}\nend"), make_user_message(QUESTION)
    ),
    "context": lambda text: make_chat_request(
        make_user_message(f"<context>\nA kiln.\n\n{text}\n</context>\n{QUESTION}")
    ),
    "twice": lambda text: make_chat_request(
        make_user_message(f"<doc>{text[::2]}</doc>\n<doc>{text[: len(text) // 2]}x</doc>\n{QUESTION}")
    ),
    "tool": lambda text: make_tool_request("search", text),
}


def measure_cpu_seconds(function, inputs):
    """Return the median CPU time of `function` over `inputs`."""
    durations = []
    for value in inputs:
        start_time = time.process_time()
        function(value)
        durations.append(time.process_time() - start_time)
    return statistics.median(durations)


def plan_with_rules(body):
    return make_plan(body, OPTIONS)


def measure_speed():
    rng = random.Random(0)
    plan_with_rules(make_evidence_request(rng, 8000))
    print("CPU of make_plan, median, no two requests alike")
    for size, count in ((8_000, 200), (80_000, 20), (800_000, 3)):
        bodies = [make_evidence_request(rng, size) for _ in range(count)]
        timings = []
        seconds = measure_cpu_seconds(
            lambda body, timings=timings: timings.append(plan_with_rules(body).seconds), bodies
        )
        json_seconds = measure_cpu_seconds(lambda body: json.loads(json.dumps(body)), bodies)
        stages = {stage: statistics.median(timing[stage] for timing in timings) for stage in timings[0]}
        shares = ", ".join(f"{stage} {value / sum(stages.values()):.0%}" for stage, value in stages.items())
        print(f"  {size // 1000:4} KB {seconds * 1e3:8.2f} ms, {seconds / json_seconds:.0f} JSON round trips; {shares}")
    prompt = (
        "You help visitors plan trips.\n\n## Style\n- Be brief.\n- Give distances in km.\n\n" + "Stay on topic. " * 50
    )
    plain_bodies = {
        "one question": [make_chat_request(make_user_message(QUESTION))] * 200,
        "a 1 KB system prompt": [
            make_chat_request(make_system_message(f"{prompt}{n}"), make_user_message(QUESTION)) for n in range(200)
        ],
        "8 KB of chat": [make_history_request(rng, 8000) for _ in range(200)],
        "an 8 KB pasted table": [
            make_chat_request(make_user_message("Which is tallest?\n\n" + f"| Tower {n} | 41 m |\n" * 400))
            for n in range(200)
        ],
    }
    for name, bodies in plain_bodies.items():
        print(f"  no evidence, {name:22} {measure_cpu_seconds(plan_with_rules, bodies) * 1e6:6.0f} µs")


def count_inline_repetitions(make_request, fragment):
    """Return how often `fragment` can be repeated in a request that is still planned on the event loop."""

    def is_too_large(count):
        return exceeds_size(make_request(fragment * count), MAX_INLINE_SIZE)

    return bisect_left(range(MAX_INLINE_SIZE), True, key=is_too_large) - 1


def measure_stress():
    results = []
    for fragment in FRAGMENTS:
        for position, make_request in POSITIONS.items():
            count = count_inline_repetitions(make_request, fragment)
            bodies = make_request(fragment * count), make_request(fragment * count * 10)
            small, large = (measure_cpu_seconds(plan_with_rules, [body]) for body in bodies)
            results.append((small, large, large / max(small, 1e-3), f"{fragment!r} in {position}"))
    print(f"{len(results)} repeated fragments, at the inline limit and at ten times it")
    for column, title in enumerate(("Slowest at the limit", "Slowest at ten times it", "Steepest")):
        print(title)
        for small, large, ratio, name in sorted(results, key=lambda result: -result[column])[:5]:
            print(f"  {small * 1e3:6.0f} ms, {large * 1e3:6.0f} ms, {ratio:5.1f} times: {name}")


def main():
    sections = {"speed": measure_speed, "stress": measure_stress}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(sections), help="all by default")
    for name in parser.parse_args().sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
