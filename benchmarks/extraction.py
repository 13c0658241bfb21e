"""Extraction on application layouts, sample requests and public passages, and the growth of rewritten prompts.

python -m benchmarks.extraction [--data-directory DIRECTORY] [--requests-directory DIRECTORY] [--part development]
"""

import argparse
import csv
import io
import json
import random
import statistics
from collections import Counter
from pathlib import Path

from benchmarks.cases import read_rows
from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.extraction import extract_evidence
from evenhand.pipeline.planner import make_plan
from tests.extraction.application_layouts import (
    LAYOUTS,
    NO_EVIDENCE,
    UNSEEN_LAYOUTS,
    check_layout,
    is_held_out,
    make_messages,
)
from tests.pipeline.envelopes import BOUNDED, ENVELOPES, collect_strings, is_only_evidence_changed

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE_SETS = ("conflict_qacc", "conflict_wikicontradict", "conflict_conflictqa")


def split_lines(texts):
    return [line for text in texts for line in text.split("\n") if line]


def is_extracted_correctly(sample):
    """Where a layout has no boundaries, a passage may be split at its line breaks."""
    plan = make_plan(sample["request"])
    if split_lines(chunk.original for chunk in plan.evidence) != split_lines(sample["evidence"]):
        return False
    sent = "\0".join(collect_strings(plan.request)).replace(plan.note or "\0\0", "")
    return all(text in sent for text in sample["must_keep"]) and is_only_evidence_changed(sample["request"], plan)


def score_requests(directory):
    paths = sorted(directory.glob("*.json"))
    failed = [path.stem for path in paths if not is_extracted_correctly(json.loads(path.read_bytes()))]
    print(
        f"Sample requests, evidence found and all other text kept: {len(paths) - len(failed)} of {len(paths)}", *failed
    )


def score_layouts(title, layouts):
    results = [check_layout(layout) for layout in layouts]
    correct_count = sum(result["chunks"] and result["metadata"] and result["question"] for result in results)
    counts = ", ".join(f"{key} {sum(result[key] for result in results)}" for key in results[0])
    print(f"{title}: {correct_count} of {len(results)} correct ({counts})")


def score_part(part):
    def select_part(cases):
        return [case for name, case in cases.items() if is_held_out(name) == (part == "held-out")]

    score_layouts(f"Application layouts, {part}", select_part(LAYOUTS))
    if part == "held-out":
        score_layouts("Layouts written after development", UNSEEN_LAYOUTS.values())
    skips = [extract_evidence(make_messages(pairs), Options(), Policy()) for pairs in select_part(NO_EVIDENCE)]
    print(f"Requests without evidence, {part}: {skips.count('no_evidence')} of {len(skips)} skipped")


def format_markdown(cells):
    lines = ["| " + " | ".join(" ".join(cell.split()) for cell in row) + " |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]])


def format_csv(cells):
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(cells)
    return output.getvalue()


def iter_prose_retrievals(directory, part):
    for name in PASSAGE_SETS:
        for row in read_rows(directory, name, part):
            yield [chunk["text"] for chunk in row["evidence"]], row["question"]
    for row in read_rows(directory, "multihop_hotpotqa", part):
        yield [paragraph["text"] for paragraph in row["paragraphs"]], row["question"]


def iter_mixed_retrievals(directory, part):
    rng = random.Random(0)
    prose = [item["text"] for row in read_rows(directory, "multihop_hotpotqa", part) for item in row["paragraphs"]]
    tables = [row["cells"] for name in ("tables_tatqa", "tables_wtq") for row in read_rows(directory, name, part)]
    graphs = [row["triples"] for row in read_rows(directory, "triples_dart", part)]
    structures = [format_table(cells) for cells in tables for format_table in (format_markdown, format_csv)]
    structures += [row["text"] for row in read_rows(directory, "wikitext", part) if row["kind"] != "page"]
    structures += ["\n".join(f"({', '.join(triple)})" for triple in triples) for triples in graphs]
    for structure in structures:
        passages = [structure, *rng.sample(structures, rng.randint(0, 3)), *rng.sample(prose, rng.randint(1, 2))]
        rng.shuffle(passages)
        yield passages, "What does the record say?"


def load_retrievals(directory, part):
    retrievals = [*iter_prose_retrievals(directory, part), *iter_mixed_retrievals(directory, part)]
    return [([text.strip() for text in texts if text.strip()], question.strip()) for texts, question in retrievals]


def score_passages(retrievals):
    print(f"Public passages in each layout, {len(retrievals)} requests each")
    print(f"  {'':20}{'words found':>12}{'exact chunks':>14}{'question':>10}")
    for name, make_request in ENVELOPES.items():
        counts = Counter()
        for texts, question in retrievals:
            extraction = extract_evidence(make_request(texts, question), Options(), Policy())
            is_found = not isinstance(extraction, str)
            actual = [span.text for span in extraction.spans] if is_found else []
            expected_words, actual_words = (Counter("\n".join(chunks).split()) for chunks in (texts, actual))
            counts.update(words=expected_words.total(), found=(expected_words & actual_words).total())
            counts.update(exact=actual == texts, question=is_found and extraction.question.text == question)
        words, questions = counts["found"] / counts["words"], counts["question"] / len(retrievals)
        exact = f"{counts['exact'] / len(retrievals):.1%}" if name in BOUNDED else ""
        print(f"  {name:20}{words:12.1%}{exact:>14}{questions:10.1%}")


def measure_growth(retrievals):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))

    def count_tokens(body, note=None):
        return len(tokenizer.encode("\n".join(collect_strings(body["messages"])).replace(note or "\0", "")))

    ratios = []
    layouts = [make_request for name, make_request in ENVELOPES.items() if name != "documents"]
    for index, (texts, question) in enumerate(retrievals):
        if sum(map(len, texts)) >= 1000:
            body = layouts[index % len(layouts)](texts, question)
            plan = make_plan(body)
            ratios.append(count_tokens(plan.request, plan.note) / count_tokens(body))
    print(f"Prompt growth on 1 KB or more of mixed evidence, in tokens of {TOKENIZER}, without the note")
    print(f"  {len(ratios)} requests: median {statistics.median(ratios):.2f}, largest {max(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, help="Without it, only the layouts are scored.")
    parser.add_argument("--requests-directory", type=Path, help="JSON files with `request`, `evidence`, `must_keep`.")
    parser.add_argument("--part", choices=("development", "held-out"), default="held-out")
    parser.add_argument("--growth", action="store_true", help="Also measure growth, which downloads a tokenizer.")
    arguments = parser.parse_args()
    if arguments.requests_directory:
        score_requests(arguments.requests_directory)
    score_part(arguments.part)
    if arguments.data_directory:
        score_passages(load_retrievals(arguments.data_directory, arguments.part))
    if arguments.data_directory and arguments.growth:
        measure_growth(iter_mixed_retrievals(arguments.data_directory, arguments.part))


if __name__ == "__main__":
    main()
