"""Recall, false alarms and CPU time of the rule detector.

python -m benchmarks.conflicts --data-directory DIRECTORY [--part development] [--show SET]
"""

import argparse
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import cases
from benchmarks.cases import FORMATS, Part, PlantedCase, Source
from evenhand.detection.conflict import Conflict
from evenhand.detection.structured import find_conflicts
from evenhand.detection.structured.detector import CONFIDENCE
from evenhand.evaluation.statistics import compute_wilson_interval
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import read_all
from evenhand_normalizers.values import fold_words

PLANTED_SOURCES: tuple[Source, ...] = ("wikibio", "dart")


class DetectionTrial(NamedTuple):
    """`values` are the two that a correct conflict has. If it is empty, every conflict is a false alarm."""

    question: str
    texts: Sequence[str]
    values: tuple[str, ...] = ()
    titles: Sequence[str] = ()


def make_chunks(texts: Sequence[str], titles: Sequence[str] = ()) -> list[EvidenceChunk]:
    parsed = zip(texts, read_all(list(texts)), titles or [""] * len(texts), strict=True)
    return [EvidenceChunk(0, text, document, text, title=title) for text, document, title in parsed]


def has_values(conflict: Conflict, values: Sequence[str]) -> bool:
    """A side may quote more or less than the value, as "92 m" does for 92."""
    sides = [set(fold_words(side.value)) for side in conflict.sides]
    expected = [set(fold_words(value)) for value in values]
    return bool(values) and all(any(words <= side or side <= words for side in sides) for words in expected)


def write_table(cells: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(' '.join(cell.replace('|', '/').split()) for cell in row)} |" for row in cells]
    return "\n".join([lines[0], f"|{'---|' * len(cells[0])}", *lines[1:]])


@dataclass(frozen=True)
class TrialGenerator:
    data_directory: Path
    part: Part

    def read_rows(self, name: str) -> list[dict[str, Any]]:
        return cases.read_rows(self.data_directory, name, self.part)

    def generate_cases(self, source: Source, swapped: bool, layout: str | None = None) -> list[PlantedCase]:
        generated = cases.generate_cases(
            self.data_directory, source, self.part, swapped=swapped, every=True, format=layout
        )
        return list(generated)

    def generate_prose_pairs(self, swapped: bool) -> Iterator[DetectionTrial]:
        for source in PLANTED_SOURCES:
            for case in self.generate_cases(source, swapped):
                values = (case.structure_value, case.text_value) if swapped else ()
                yield DetectionTrial(case.question, [case.structure, case.text], values)

    def generate_structure_pairs(self, swapped: bool) -> Iterator[DetectionTrial]:
        """Pair each case's structure with the unswapped row in another format."""
        for source in PLANTED_SOURCES:
            originals = {layout: self.generate_cases(source, False, layout) for layout in FORMATS}
            rng = random.Random(0)
            for index, case in enumerate(self.generate_cases(source, swapped)):
                other = originals[rng.choice([layout for layout in FORMATS if layout != case.format])][index]
                values = (case.structure_value, case.text_value) if swapped else ()
                yield DetectionTrial(case.question, [case.structure, other.structure], values)

    def generate_unswapped_attributes(self) -> Iterator[DetectionTrial]:
        """Ask about every attribute of every unswapped row, whether or not the text states it."""
        for source in PLANTED_SOURCES:
            rng = random.Random(0)
            for entry in cases.read_entries(self.data_directory, source, self.part):
                for triple in entry.triples:
                    if triple.subject != "[TABLECONTEXT]":
                        structure = cases.write_structure(entry.triples, triple.subject, rng.choice(FORMATS))
                        yield DetectionTrial(cases.make_question(triple, rng), [structure, entry.text])

    def generate_table_halves(self) -> Iterator[DetectionTrial]:
        """Split one real table in two and repeat its header."""
        for row in self.read_rows("tables_wtq"):
            header, *body = row["cells"]
            halves = [write_table([header, *half]) for half in (body[: len(body) // 2], body[len(body) // 2 :])]
            yield from (DetectionTrial(pair["question"], halves) for pair in row["qa"])

    def generate_table_rows(self) -> Iterator[DetectionTrial]:
        """Send the rows of one real table as separate chunks without a file name, as a CSV loader may."""
        for row in self.read_rows("tables_wtq"):
            header, *body = row["cells"]
            texts = [write_table([header, cells]) for cells in body[:20]]
            yield from (DetectionTrial(pair["question"], texts) for pair in row["qa"])

    def generate_hotpotqa(self) -> Iterator[DetectionTrial]:
        for row in self.read_rows("multihop_hotpotqa"):
            texts, titles = ([paragraph[key] for paragraph in row["paragraphs"]] for key in ("text", "title"))
            yield DetectionTrial(row["question"], texts, titles=titles)

    def generate_tatqa(self) -> Iterator[DetectionTrial]:
        for row in self.read_rows("tables_tatqa"):
            texts = [write_table(row["cells"]), *row["paragraphs"]]
            yield from (DetectionTrial(pair["question"], texts) for pair in row["qa"])

    def generate_infotabs(self) -> Iterator[DetectionTrial]:
        """Pair an infobox with each statement that a person wrote not to contradict it."""
        for row in self.read_rows("infobox_infotabs"):
            name = row["entities"][0]
            box = "\n".join(f"{key}: {', '.join(values)}" for key, values in {"Name": [name], **row["fields"]}.items())
            statements = (statement["text"] for statement in row["statements"] if statement["label"] != "conflict")
            yield from (DetectionTrial(f"Tell me about {name}.", [box, statement]) for statement in statements)

    def generate_sets(self) -> dict[str, Iterator[DetectionTrial]]:
        return {
            "found: structure against structure": self.generate_structure_pairs(swapped=True),
            "found: structure against prose": self.generate_prose_pairs(swapped=True),
            "false: structure against structure": self.generate_structure_pairs(swapped=False),
            "false: structure against prose": self.generate_prose_pairs(swapped=False),
            "false: every attribute, unswapped": self.generate_unswapped_attributes(),
            "false: HotpotQA": self.generate_hotpotqa(),
            "false: TAT-QA": self.generate_tatqa(),
            "false: WTQ table halves": self.generate_table_halves(),
            "false: WTQ table rows": self.generate_table_rows(),
            "false: InfoTabS": self.generate_infotabs(),
        }


def print_rate(name: str, count: int, total: int) -> None:
    low, high = compute_wilson_interval(count, total) or (0, 0)
    print(f"{name:38} {count:4} of {total:4}  {count / max(total, 1):6.1%}  ({low:.1%} to {high:.1%})")


def report_accuracy(generator: TrialGenerator, shown_set: str | None) -> None:
    findings: Counter[tuple[float, bool]] = Counter()
    for name, trials in generator.generate_sets().items():
        flags = []
        for trial in trials:
            conflicts = find_conflicts(trial.question, make_chunks(trial.texts, trial.titles))
            are_correct = [has_values(conflict, trial.values) for conflict in conflicts]
            findings.update(zip((conflict.confidence for conflict in conflicts), are_correct, strict=True))
            flags.append(any(are_correct) if trial.values else bool(conflicts))
            if shown_set and shown_set in name and flags[-1] != bool(trial.values):
                print(f"  {trial.question} {trial.values or conflicts}", *map(repr, trial.texts), sep="\n    ")
        print_rate(name, sum(flags), len(flags))
    for kind, confidence in CONFIDENCE.items():
        correct_count = findings[confidence, True]
        print_rate(f"precision: {kind}", correct_count, correct_count + findings[confidence, False])


def pad_texts(texts: Sequence[str], padding: Sequence[str], size: int) -> list[str]:
    padded, total = list(texts), sum(map(len, texts))
    for text in padding:
        if total + len(text) <= size:
            padded.append(text)
            total += len(text)
    return padded


def report_cpu_time(generator: TrialGenerator) -> None:
    """Time one call on parsed evidence, once for each request, beside the time to parse that evidence."""
    rng = random.Random(0)
    prose = [text for trial in generator.generate_hotpotqa() for text in trial.texts]
    tables = [text for trial in generator.generate_table_halves() for text in trial.texts if len(trial.texts[0]) < 3000]
    workloads = {
        "prose only": (list(generator.generate_hotpotqa()), prose),
        "TAT-QA among prose": (list(generator.generate_tatqa()), prose),
        "a record among prose": (list(generator.generate_prose_pairs(swapped=True)), prose),
        "a conflict among tables": (
            list(generator.generate_structure_pairs(swapped=True)),
            list(dict.fromkeys(tables)),
        ),
    }
    for size, sample_size in ((8_000, 60), (80_000, 15)):
        for name, (trials, padding) in workloads.items():
            parse_times, detect_times = [], []
            for trial in rng.sample(trials, min(len(trials), sample_size)):
                texts = pad_texts(trial.texts, rng.sample(padding, len(padding)), size)
                start = time.process_time()
                chunks = make_chunks(texts)
                parse_end = time.process_time()
                find_conflicts(trial.question, chunks)
                detect_times.append((time.process_time() - parse_end) * 1e6)
                parse_times.append((parse_end - start) * 1e6)
            slowest = statistics.quantiles(detect_times, n=20, method="inclusive")[-1]
            print(
                f"{size // 1000:2} KB, {name:24} median {statistics.median(detect_times):5.0f} µs, "
                f"95th percentile {slowest:5.0f} µs, parsing {statistics.median(parse_times):6.0f} µs"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--part", choices=("development", "held-out"), default="held-out")
    parser.add_argument("--show", metavar="SET", help="print the errors of the sets whose name contains SET")
    parser.add_argument("--only", choices=("accuracy", "time"))
    arguments = parser.parse_args()
    generator = TrialGenerator(arguments.data_directory, arguments.part)
    if arguments.only != "time":
        report_accuracy(generator, arguments.show)
    if arguments.only != "accuracy":
        report_cpu_time(generator)


if __name__ == "__main__":
    main()
