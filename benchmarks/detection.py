"""Conflicts found, and answers that give both values, through a running proxy and the openai SDK.

The client sends no Evenhand option, so start the proxy with EVENHAND_OPTIONS__REPORT=conflicts to get the values.
Each result is appended to the output file, and a second run continues from there.
"""

import argparse
import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI

from evenhand.calibration.cases import CalibrationCase
from evenhand.calibration.scoring import has_expected_values
from evenhand.calibration.summary import Proportion
from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.evaluation.judge import match_values

Row = dict[str, Any]

KINDS = {
    "conflict_web": ("outdated", "misinformation", "no_conflict"),
    "conflict_ramdocs": ("misinfo", "agree"),
}
"""The kinds of row that each public set is scored on. Any other file is scored whole."""
SYSTEM_PROMPT = "Answer the question from the documents, in one or two sentences."


def read_rows(path: Path, part: str, kinds: Sequence[str]) -> list[Row]:
    """One part of a set, with the labels alternating in an order that a hash fixes, so any prefix is a sample."""
    by_label: dict[bool, list[Row]] = {True: [], False: []}
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        digest = hashlib.sha256(row["question"].encode()).digest()
        if part in ("all", "development" if digest[0] % 3 == 0 else "held-out") and (not kinds or row["kind"] in kinds):
            aliases = {"chunks": row.get("evidence"), "values": row.get("answers", []), "rank": digest[1:].hex()}
            by_label[row["conflict"]].append(aliases | row)
    ordered = (enumerate(sorted(rows, key=lambda row: row["rank"])) for rows in by_label.values())
    return [row for _, row in sorted((pair for pairs in ordered for pair in pairs), key=lambda pair: pair[0])]


def build_messages(case: CalibrationCase) -> list[Any]:
    documents = []
    for number, chunk in enumerate(case.chunks, 1):
        attributes = {"id": number, "source": chunk.source, "date": chunk.date}
        tag = " ".join(f'{name}="{value}"' for name, value in attributes.items() if value)
        documents.append(f"<document {tag}>\n{chunk.text}\n</document>\n")
    user = {"role": "user", "content": f"{''.join(documents)}\nQuestion: {case.question}"}
    return [{"role": "system", "content": SYSTEM_PROMPT}, *(turn.model_dump() for turn in case.history), user]


def build_conflict(values: Sequence[str]) -> Conflict:
    return Conflict("", "", tuple(ConflictSide(value, (index,)) for index, value in enumerate(values)))


async def run_case(client: AsyncOpenAI, model: str, case: CalibrationCase, *, with_answers: bool) -> Row:
    body: Row = {"model": model, "messages": build_messages(case), "temperature": 0, "max_tokens": 110}
    start_time = time.monotonic()
    if not with_answers:
        report: Any = await client.post("/evenhand/inspect", cast_to=object, body=body)
        result = {"conflicts": report["conflicts"], "doubtful": report["doubtful_conflicts"]}
        return result | {"skipped": ",".join(report["fallbacks"]), "seconds": time.monotonic() - start_time}
    response = await client.chat.completions.with_raw_response.create(**body)
    completion = response.parse()
    result = {
        "conflicts": completion.to_dict()["evenhand"]["conflicts"],
        "skipped": response.headers.get("x-evenhand-skipped"),
        "applied": response.headers["x-evenhand-applied"],
        "seconds": time.monotonic() - start_time,
        "on": completion.choices[0].message.content,
    }
    # An unchanged request has the same greedy answer.
    if result["applied"]:
        completion = await client.chat.completions.create(**body, extra_headers={"X-Evenhand-Mode": "off"})
    return result | {"off": completion.choices[0].message.content}


def print_summary(cases: Sequence[CalibrationCase], results: dict[str, Row]) -> None:
    def print_share(title: str, has_conflict: bool, predicate: Callable[[CalibrationCase, Row], object]) -> None:
        flags = [bool(predicate(case, results[case.id])) for case in cases if case.conflict == has_conflict]
        if flags:
            print(f"{title}: {Proportion(sum(flags), len(flags))}")

    def is_found(case: CalibrationCase, result: Row) -> bool:
        conflicts = (build_conflict([side["value"] for side in each["sides"]]) for each in result["conflicts"])
        return any(has_expected_values(conflict, case) for conflict in conflicts)

    def make_answer_check(mode: str) -> Callable[[CalibrationCase, Row], bool]:
        return lambda case, result: (
            len(case.values) > 1 and match_values(case.question, build_conflict(case.values), result[mode]) == "both"
        )

    print_share("Conflicts flagged", True, lambda _, result: result["conflicts"])
    print_share("Conflicts found with the labelled values", True, is_found)
    print_share("False alarms", False, lambda _, result: result["conflicts"])
    print(f"Not checked by the model: {sum(bool(results[case.id]['skipped']) for case in cases)}")
    if all("on" in results[case.id] for case in cases):
        print_share("Answers with both values, off", True, make_answer_check("off"))
        print_share("Answers with both values, on", True, make_answer_check("on"))
        print_share("Notes without a conflict", False, lambda _, result: "disclose" in result["applied"])
        print_share("Answers changed without a conflict", False, lambda _, result: result["on"] != result["off"])


async def run_benchmark(arguments: argparse.Namespace) -> None:
    path = arguments.data_directory / f"{arguments.set}.jsonl"
    rows = read_rows(path, arguments.part, arguments.kinds or KINDS.get(arguments.set, ()))[: arguments.limit]
    cases = [CalibrationCase.model_validate(row) for row in rows]
    arguments.output.touch()
    results = {row["id"]: row for row in map(json.loads, arguments.output.read_text().splitlines())}
    client = AsyncOpenAI(base_url=arguments.base_url, api_key="unused", timeout=None, max_retries=0)
    pending = iter([case for case in cases if case.id not in results])

    async def run_worker() -> None:
        for case in pending:
            result = await run_case(client, arguments.model, case, with_answers=arguments.answers)
            results[case.id] = result | {"id": case.id}
            with arguments.output.open("a") as output:
                output.write(json.dumps(results[case.id]) + "\n")

    await asyncio.gather(*(run_worker() for _ in range(arguments.concurrency)))
    print_summary([case for case in cases if case.id in results], results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="The name of a JSONL file in the data directory, such as conflict_business.")
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--part", choices=("development", "held-out", "all"), default="held-out")
    parser.add_argument("--kinds", nargs="*", help="Score only rows of these kinds, such as opinions.")
    parser.add_argument("--limit", type=int, default=40)
    parser.add_argument("--answers", action="store_true", help="Also generate answers, with Evenhand on and off.")
    parser.add_argument("--concurrency", type=int, default=4, help="0 only summarizes the output file.")
    parser.add_argument("--base-url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--model", default="default")
    asyncio.run(run_benchmark(parser.parse_args()))


if __name__ == "__main__":
    main()
