"""`evenhand audit run | score | report`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from evenhand.errors import require_extras

app = typer.Typer(help="Measure a model's format and source bias, with and without Evenhand.", no_args_is_help=True)

_DEFAULT_OUTPUT_DIRECTORY = Path("audit-run")

Config = Annotated[Path | None, Option(metavar="FILE", help="The proxy's YAML settings: models, options, judge.")]
Concurrency = Annotated[int, Option(min=1, max=1024, help="Calls in flight.")]
Directories = Annotated[
    list[Path] | None, Argument(metavar="[DIRECTORY]...", help="Runs or shards. Default: audit-run.")
]
Require = Annotated[
    list[str] | None, Option(metavar="GATE", help="Exit with 1 unless this holds: 'overview/defaults/dcr>=0.8'.")
]


@app.command("run")
def run_audit(
    model: Annotated[
        str | None, Option(metavar="NAME", help="A model to embed, or its name at --upstream or in --config.")
    ] = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible base URL, ending in /v1.")] = None,
    litellm: Annotated[str | None, Option(metavar="NAME", help="A litellm model, as PROVIDER/MODEL.")] = None,
    config: Config = None,
    dtype: Annotated[str | None, Option(help="Of the embedded model: auto, float32, bfloat16 or float16.")] = None,
    adapter: Annotated[str | None, Option(metavar="DIRECTORY", help="A PEFT adapter for the embedded model.")] = None,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIRECTORY", help="The run directory. Repeat a command to resume it.")
    ] = _DEFAULT_OUTPUT_DIRECTORY,
    experiment: Annotated[
        list[str] | None,
        Option("--experiment", "-e", metavar="NAME", help="An experiment or a group. Default: bias, overview."),
    ] = None,
    condition: Annotated[list[str] | None, Option(metavar="PATTERN", help="Run only these conditions.")] = None,
    cases: Annotated[
        int | None, Option(min=1, max=100_000, help="Default: 100, or 10 in an embedded model's default run.")
    ] = None,
    seed: int = 0,
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="CSV, xlsx, JSON(L), a capture directory or 'conflictbank'. Default: generated."),
    ] = None,
    counterclaim: Annotated[
        list[str] | None, Option(metavar="KIND", help="Of ConflictBank: misinformation (default), temporal, semantic.")
    ] = None,
    knowledge_filter: Annotated[bool, Option(help="Drop supplied cases whose answer the model knows.")] = True,
    one_order: Annotated[
        bool, Option("--one-order", help="Generate free answers in one alternating order per case.")
    ] = False,
    convert: Annotated[Literal["rule", "llm"], Option(help="How passages become tables, infoboxes, triples.")] = "rule",
    option: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A proxy option: disclose=lead.")] = None,
    max_tokens: Annotated[int, Option(min=1, help="Of an answer.")] = 128,
    parameters: Annotated[str, Option(metavar="JSON", help="Added to each request; null removes a key.")] = "{}",
    name: Annotated[str, Option(help="What the report calls the model.")] = "",
    concurrency: Concurrency = 16,
    shard: Annotated[str, Option(metavar="I/N", help="Run one of N parts. I counts from 0 or from 1.")] = "1/1",
    require: Require = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the calls and stop.")] = False,
) -> None:
    """Test a model, then score and report. By default: format bias, repetition bias and Evenhand's effect."""
    with require_extras("The audit", "audit"):
        from evenhand.audit import commands
    settings, audited = commands.load_audit_settings(config, model, upstream, litellm, dtype, adapter, option or [])
    spec = commands.build_spec(
        settings,
        audited,
        experiments=experiment or [],
        parameters=parameters,
        cases=cases,
        conditions=condition or [],
        seed=seed,
        data=data or [],
        counterclaims=counterclaim or [],
        knowledge_filter=knowledge_filter,
        one_order=one_order,
        convert=convert,
        max_tokens=max_tokens,
        name=name,
    )
    with print_resume_hint():
        raise typer.Exit(
            commands.run_audit(settings, audited, spec, output_directory, shard, concurrency, require or [], dry_run)
        )


@app.command("score")
def score_runs(
    directories: Directories = None,
    judge_model: Annotated[
        str | None, Option(metavar="NAME", help="A judge to embed, or its name at --judge-upstream.")
    ] = None,
    judge_upstream: Annotated[str | None, Option(metavar="URL", help="The judge's base URL, ending in /v1.")] = None,
    judge_litellm: Annotated[str | None, Option(metavar="NAME", help="A litellm model as the judge.")] = None,
    vote_always: Annotated[
        bool, Option("--vote-always", help="Have the judge vote on every answer, not only on undecided ones.")
    ] = False,
    config: Config = None,
    concurrency: Concurrency = 16,
) -> None:
    """Judge a run's answers: by their values, and by three votes of a model if one is given."""
    with require_extras("The audit", "audit"):
        from evenhand.audit import commands
    judge = commands.load_judge_settings(config, judge_model, judge_upstream, judge_litellm)
    raise typer.Exit(commands.score_runs(directories or [_DEFAULT_OUTPUT_DIRECTORY], judge, vote_always, concurrency))


@app.command("report")
def report_runs(
    directories: Directories = None,
    counts: Annotated[Path | None, Option(metavar="FILE.csv", help="Report on a table of answer counts.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIRECTORY", help="Where the HTML, JSON and CSV go. Default: the run's directory."),
    ] = None,
    require: Require = None,
) -> None:
    """Report on runs: of one model or several, whole or in shards."""
    with require_extras("The audit", "audit"):
        from evenhand.audit import commands
    raise typer.Exit(
        commands.report_runs(
            directories or ([] if counts else [_DEFAULT_OUTPUT_DIRECTORY]),
            counts,
            output_directory,
            as_json,
            require or [],
        )
    )


@contextmanager
def print_resume_hint() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. Repeat the command to resume.", err=True)
        raise
