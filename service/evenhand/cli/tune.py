"""`evenhand tune repetition | format`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from evenhand.cli.audit import print_resume_hint
from evenhand.errors import SetupError, format_validation_errors, require_extras

app = typer.Typer(help="Train a LoRA adapter that removes a bias from a model.", no_args_is_help=True)

Model = Annotated[str, Option(metavar="HF_ID_OR_DIRECTORY", help="The model to tune.")]
OutputDirectory = Annotated[
    Path, Option("--out", metavar="DIRECTORY", help="Where the adapter goes. Repeat a command to resume it.")
]
Data = Annotated[
    list[str] | None, Option(metavar="FILE", help="Conflicts, as the audit reads them. Default: generated cases.")
]
Choice = Annotated[
    Literal["values", "letters"] | None,
    Option(help="What the model chooses between. Default: as in the stored run, or else values."),
]
Steps = Annotated[int, Option(min=1, max=100_000, help="Updates.")]
Batch = Annotated[int, Option(min=1, max=1024, help="Training examples per update, over all processes.")]
Rank = Annotated[int, Option(min=1, max=512, help="Of the adapter.")]
Divergence = Annotated[
    Literal["symmetric", "forward"], Option(help="KL in both directions, or from teacher to student.")
]
Consistency = Annotated[
    float | None,
    Option(
        min=0,
        help="How much the student's two answers must agree. "
        "Default: as in the stored run, or else 4 for repetition and 2 for format.",
    ),
]
Dtype = Annotated[Literal["auto", "float32", "bfloat16"], Option(help="Of the frozen weights.")]
Cases = Annotated[int, Option(min=0, max=100_000, help="Held-out cases for the audit. 0 leaves it for later.")]
SaveEvery = Annotated[int, Option(min=1, help="Updates between checkpoints.")]
_CONSISTENCY = {"repetition": 4, "format": 2}


@app.command("repetition")
def tune_repetition(
    model: Model,
    output_directory: OutputDirectory,
    data: Data = None,
    choice: Choice = None,
    steps: Steps = 300,
    batch: Batch = 4,
    learning_rate: float = 2e-4,
    rank: Rank = 16,
    divergence: Divergence = "symmetric",
    weight: Annotated[float, Option(min=0, max=1, help="The share of the loss on the prompt without the copy.")] = 0.62,
    consistency: Consistency = None,
    dtype: Dtype = "auto",
    seed: int = 0,
    cases: Cases = 200,
    save_every: SaveEvery = 10,
) -> None:
    """Train a model to ignore a duplicate of a source."""
    _run_tuning(recipe="repetition", **locals())


@app.command("format")
def tune_format(
    model: Model,
    output_directory: OutputDirectory,
    data: Data = None,
    choice: Choice = None,
    steps: Steps = 300,
    batch: Batch = 4,
    learning_rate: float = 2e-4,
    rank: Rank = 16,
    divergence: Divergence = "forward",
    consistency: Consistency = None,
    dtype: Dtype = "auto",
    seed: int = 0,
    cases: Cases = 200,
    save_every: SaveEvery = 10,
    export: Annotated[bool, Option("--export", help="Write the corpus to DIRECTORY/corpus.jsonl, and stop.")] = False,
) -> None:
    """Train a model to give the same answer whichever side has which format."""
    _run_tuning(recipe="format", **locals())


def _run_tuning(
    output_directory: Path, data: list[str] | None, cases: int, save_every: int, export: bool = False, **settings: Any
) -> None:
    from pydantic import ValidationError

    with require_extras("Tuning", "local", "audit"):
        from evenhand.tuning import run
        from evenhand.tuning.directory import AdapterDirectory, TuningSpec
    # Any trainer can use a corpus of letters, whereas one of values needs a response prefix.
    defaults: dict[str, Any] = {
        "choice": "letters" if export else "values",
        "consistency": _CONSISTENCY[settings["recipe"]],
    }
    if manifest := AdapterDirectory(output_directory).find_manifest():
        defaults = manifest.spec.serialize()
    try:
        spec = TuningSpec(**{name: defaults[name] if value is None else value for name, value in settings.items()})
    except ValidationError as error:
        raise SetupError(f"Bad settings: {format_validation_errors(error.errors())}") from None
    with print_resume_hint():
        if export:
            raise typer.Exit(run.export_corpus(spec, output_directory, data or ()))
        raise typer.Exit(run.tune_adapter(spec, output_directory, data or (), case_count=cases, save_every=save_every))
