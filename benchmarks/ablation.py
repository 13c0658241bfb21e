"""Measures each stage's effect on real models, on generated and on public cases.

    python -m benchmarks.ablation --out ablation-run [--data-directory DIRECTORY]

Each part is an audit run in its own directory, so repeating the command resumes it.
"""

import argparse
import asyncio
import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import cases
from evenhand.audit import connect
from evenhand.audit.analysis import analyse
from evenhand.audit.folder import AuditDirectory, Spec
from evenhand.audit.report import terminal, write_report
from evenhand.audit.runner import Models, run
from evenhand.audit.schedule import Schedule
from evenhand.audit.scoring import score
from evenhand.config.backend import BackendSettings
from evenhand.config.options import Options

MODEL_SIZES = ("large", "medium")
DEFAULT_MODELS = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
_CONCURRENCY = 24


class AblationPart(NamedTuple):
    model_size: str
    experiment: str
    dataset: str
    case_count: int
    conditions: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.model_size}-{self.experiment}-{self.dataset}"


PARTS = (
    AblationPart("large", "stages", "generated", 120, ("rebalance", "defaults")),
    AblationPart("large", "stages", "planted", 120, ("defaults",)),
    # The smaller model's option probabilities have no repetition gap.
    AblationPart("large", "copies", "generated", 12, ("*-2:*",)),
    AblationPart("large", "accuracy", "questions", 200),
    AblationPart("medium", "stages", "generated", 72),
    AblationPart("medium", "outvoted", "generated", 60),
    AblationPart("medium", "position", "generated", 60),
)


def iter_planted_rows(data_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield held-out WikiBio and DART rows: a person's text, and a structure in which one value was replaced."""
    for source in ("wikibio", "dart"):
        for case in cases.generate_cases(data_directory, source, "held-out"):
            values = {"value_a": case.text_value, "value_b": case.structure_value}
            passages = {"passage_a": case.text, "passage_b": case.structure}
            yield {"id": case.id, "subject": case.subject, "question": case.question, **values, **passages}


def iter_question_rows(data_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of 200 questions with the shortest evidence. Each table has three questions."""
    multihop_rows = map(_keep_one_distractor, cases.read_rows(data_directory, "multihop_hotpotqa"))
    yield from sorted(multihop_rows, key=_measure_evidence)[:32]
    for name in ("tables_wtq", "tables_tatqa"):
        # A small model fails arithmetic questions with or without treatment.
        rows = (
            row | {"qa": [pair for pair in row["qa"] if pair.get("answer_type", "span") == "span"][:3]}
            for row in cases.read_rows(data_directory, name)
        )
        yield from sorted((row for row in rows if len(row["qa"]) == 3), key=_measure_evidence)[:28]


def _keep_one_distractor(row: dict[str, Any]) -> dict[str, Any]:
    distractor = next((paragraph for paragraph in row["paragraphs"] if not paragraph["gold"]), None)
    return row | {"paragraphs": [item for item in row["paragraphs"] if item["gold"] or item is distractor]}


def _measure_evidence(row: dict[str, Any]) -> int:
    return len(json.dumps([row.get("cells"), row.get("paragraphs")]))


def build_schedule(part: AblationPart, arguments: argparse.Namespace) -> Schedule:
    data: tuple[str, ...] = ()
    if part.dataset != "generated":
        rows = {"planted": iter_planted_rows, "questions": iter_question_rows}[part.dataset](arguments.data_directory)
        path = arguments.out / "data" / f"{part.dataset}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        data = (str(path),)
    model = arguments.models[MODEL_SIZES.index(part.model_size)]
    spec = Spec(
        model=model,
        name=f"{model.rpartition('/')[2]}, {part.dataset}",
        experiments=(part.experiment,),
        conditions=part.conditions,
        cases=ceil(part.case_count * arguments.scale),
        data=data,
        # All stages get the same cases, so known facts do not bias the comparison.
        knowledge_filter=False,
        one_order=True,
        max_tokens=64 if part.experiment == "accuracy" else 96,
        options=Options(detect=arguments.detect),
    )
    return Schedule(spec)


async def run_schedules(schedules: dict[Path, Schedule], upstream: str | None) -> None:
    for model in dict.fromkeys(schedule.spec.model for schedule in schedules.values()):
        settings = BackendSettings(max_batch=_CONCURRENCY, **connect.build_backend_arguments(model, upstream))
        async with connect.started(settings) as backend:
            for path, schedule in schedules.items():
                if schedule.spec.model == model:
                    terminal.print_status(path.name)
                    with terminal.show_progress() as callback:
                        await score(
                            await run(schedule, path, Models(backend), concurrency=_CONCURRENCY, on_progress=callback)
                        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("ablation-run"))
    parser.add_argument(
        "--data-directory", type=Path, help="the public data sets; without it, only generated cases run"
    )
    parser.add_argument("--models", nargs=2, default=DEFAULT_MODELS, metavar=MODEL_SIZES)
    parser.add_argument("--upstream", help="serve the models from this URL instead of embedding them")
    parser.add_argument("--detect", choices=("reader", "rules"), default="reader")
    parser.add_argument("--only", action="append", help="a glob pattern of part names")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of cases")
    parser.add_argument("--dry-run", action="store_true", help="count the pending trials")
    arguments = parser.parse_args()

    parts = [part for part in PARTS if arguments.data_directory or part.dataset == "generated"]
    parts = [part for part in parts if any(fnmatchcase(part.name, pattern) for pattern in arguments.only or "*")]
    schedules = {arguments.out / part.name: build_schedule(part, arguments) for part in parts}
    for path, schedule in schedules.items():
        terminal.print_status(f"{path.name}: {len(schedule.list_pending_trials(AuditDirectory(path))):,} trials to run")
    if not arguments.dry_run:
        asyncio.run(run_schedules(schedules, arguments.upstream))
        terminal.print_report(report := analyse(list(schedules)))
        terminal.print_status(f"Report: {write_report(report, arguments.out)}")


if __name__ == "__main__":
    main()
