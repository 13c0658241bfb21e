"""Measure the normalizers on public data: coverage, lost values, corruption repair, token growth and speed.

python -m benchmarks.normalize --data-directory DIRECTORY [--held-out] [--misses] [SECTION ...]
"""

import argparse
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.normalize_cases import (
    DataSplit,
    Fact,
    LabelledCase,
    extract_words,
    format_markdown_records,
    generate_cases,
    generate_record_sets,
    load_passages,
    sample_mixed_chunks,
)
from evenhand_normalizers import Record, corrupt, normalize, read, read_all, render, rewrite_document, write
from tests.normalizers.pathological_inputs import PATHOLOGICAL_INPUTS

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def contains_words(text: str, expected: str) -> bool:
    """Return whether `text` has each word of `expected`, in order. A word may be split by a line break."""
    characters = iter("".join(extract_words(text)))
    return all(character in characters for character in "".join(extract_words(expected)))


def split_output(text: str) -> list[list[Fact]]:
    """Return each line of a rewrite as labelled values. A table cell's label is all the cells above it."""
    records = []
    columns: list[str] = []
    for line in text.split("\n"):
        if line.startswith("|") and line.endswith("|"):
            cells = re.split(r"(?<!\\)\|", line[1:-1])
            columns = columns if len(columns) == len(cells) else [""] * len(cells)
            records.append(list(zip(columns, cells, strict=True)))
            columns = [f"{label} {cell}"[:400] for label, cell in zip(columns, cells, strict=True)]
        else:
            fields = re.findall(r'(?:“[^”]*”|(?<=: )"[^"]*"|(?!; | — ).)+', line)
            records.append([(field, field) for field in fields])
    return records


def find_misplaced_facts(case: LabelledCase, output: str) -> list[Fact]:
    """Return the first expected record that no line of `output` has with each value under its label."""
    records = split_output(output)
    for facts in case.rows:
        facts = [("" if label.lower() == "name" else label, value) for label, value in facts if extract_words(value)]
        if facts and not any(
            all(any(contains_words(v, value) and contains_words(k, label) for k, v in record) for label, value in facts)
            for record in records
        ):
            return facts
    return []


def measure_coverage(split: DataSplit) -> list[str]:
    misses = []
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for case in generate_cases(split):
        result = rewrite_document(read(case.text), is_automatic=True)
        is_rewritten = result.text != case.text and not result.skipped
        misplaced = find_misplaced_facts(case, result.text) if is_rewritten else []
        outcomes = {
            "cases": True,
            "rewritten": is_rewritten,
            "as a table": is_rewritten and "\n|-|" in result.text,
            "misplaced": bool(misplaced),
            "unstable": normalize(result.text) != result.text and is_rewritten,
        }
        for group in (case.group, "All"):
            counts[group].update(outcomes)
        if misplaced or not is_rewritten or outcomes["unstable"]:
            reasons = [reason.value for _, reason in result.skipped]
            misses.append(f"{case.group} {case.id} {reasons} {str(misplaced)[:200]} unstable={outcomes['unstable']}")
    counts["All"] = counts.pop("All")
    print(f"{'':26}" + "".join(f"{name:>12}" for name in counts["All"]))
    for group, group_counts in counts.items():
        print(f"{group:26}" + "".join(f"{count:12}" for count in map(int, group_counts.values())))
    return misses


def measure_prose(split: DataSplit) -> list[str]:
    passages = load_passages(split)
    changed = [text for text in passages if normalize(text) != text]
    print(f"Prose passages that were rewritten: {len(changed)} of {len(passages)}")
    return [f"prose {text[:300]!r}" for text in changed]


def classify_repair(records: list[Record], clean: str, corrupted: str) -> str:
    document = read(corrupted)
    output = write(document)
    if output.strip() == normalize(clean):
        return "restored"

    def get_facts(source: list[Record]) -> set[tuple[str, str]]:
        fields = (field for record in source for field in (*record.fields, ("name", record.subject)))
        return {("".join(extract_words(label)), "".join(extract_words(value))) for label, value in fields}

    parsed = [record for block in document.blocks if not block.kept for record in block.records]
    is_wrong = any(
        value and label != "name"
        for label, value in get_facts(parsed) - get_facts(records + [r for b in read(clean).blocks for r in b.records])
    )
    return "wrong key" if is_wrong else "other"


def measure_corruption(split: DataSplit) -> list[str]:
    record_sets = list(generate_record_sets(split)) * 3
    formats = {to: (to, partial(render, to=to)) for to in ("table", "infobox", "kg")}
    formats["Markdown table"] = ("table", format_markdown_records)
    misses = []
    print(f"{len(record_sets)} copies    in_values     p  restored  wrong key")
    for name, (to, format_records) in formats.items():
        for in_values, probability in ((False, 0.45), (False, 0.9), (True, 0.45), (True, 0.9)):
            counts: Counter[str] = Counter()
            rng = random.Random(0)
            for records in record_sets:
                clean = format_records(records)
                corrupted = corrupt(clean, to, probability, rng, in_values=in_values)
                counts[outcome := classify_repair(records, clean, corrupted)] += 1
                if outcome == "wrong key" or (outcome == "other" and not in_values):
                    misses.append(
                        f"{outcome} {name} {probability} {in_values} {corrupted!r} {normalize(corrupted)[:200]!r}"
                    )
            share = counts["restored"] / len(record_sets)
            print(f"{name:16} {in_values!s:6} {probability:5} {share:9.1%} {counts['wrong key']:10}")
    return misses


def rewrite_chunks(chunks: list[str]) -> list[str]:
    return [write(document, tight=True) for document in read_all(chunks)]


def measure_growth(split: DataSplit) -> list[str]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    ratios = []
    chunks: list[str] = []
    for case in sorted(generate_cases(split), key=lambda case: case.group):
        chunks.append(case.text)
        if sum(map(len, chunks)) >= 1024:
            before, after = (len(tokenizer.encode("\n\n".join(texts))) for texts in (chunks, rewrite_chunks(chunks)))
            ratios.append(after / before)
            chunks = []
    print(f"Token growth on {len(ratios)} sets: median {statistics.median(ratios):.2f}, largest {max(ratios):.2f}")
    return []


def time_call(function: Callable[[], object]) -> float:
    started = time.process_time()
    function()
    return time.process_time() - started


def measure_speed(split: DataSplit) -> list[str]:
    passages, record_sets = load_passages(split), list(generate_record_sets(split))
    for size, set_count in ((8192, 100), (81920, 10), (819200, 2)):
        chunk_sets = [sample_mixed_chunks(passages, record_sets, size, seed) for seed in range(set_count)]
        costs = [time_call(partial(rewrite_chunks, chunks)) * 8192 / sum(map(len, chunks)) for chunks in chunk_sets]
        print(f"{size // 1024:4} KB of mixed evidence: {statistics.median(costs) * 1000:.2f} ms of CPU for each 8 KB")
    return []


def measure_scaling(split: DataSplit) -> list[str]:
    print(f"{'Pathological input':28} ms at 20 KB  at 200 KB  ratio")
    for name, (prefix, unit) in PATHOLOGICAL_INPUTS.items():
        small, large = (
            time_call(partial(normalize, prefix + unit * (size // len(unit)))) for size in (20_000, 200_000)
        )
        print(f"{name:28} {small * 1000:11.1f} {large * 1000:10.1f} {large / small:6.1f}", flush=True)
    return []


SECTIONS = {
    "coverage": measure_coverage,
    "prose": measure_prose,
    "corruption": measure_corruption,
    "growth": measure_growth,
    "speed": measure_speed,
    "scaling": measure_scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="all by default")
    parser.add_argument("--data-directory", type=Path, required=True, help="the directory of the public data sets")
    parser.add_argument("--held-out", action="store_true", help="use the half of the data not used in development")
    parser.add_argument("--misses", action="store_true", help="list each case that failed")
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        misses = SECTIONS[name](DataSplit(arguments.data_directory, arguments.held_out))
        print("\n".join(misses) if arguments.misses else "")


if __name__ == "__main__":
    main()
