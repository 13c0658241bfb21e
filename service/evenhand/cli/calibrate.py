"""`evenhand calibrate`: the detector's recall and false alarms with one model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option


def calibrate_detector(
    model: Annotated[
        str | None, Option(metavar="NAME", help="A model to embed, a model of --upstream, or a name in --config.")
    ] = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible base URL.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The server's settings.")] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Labelled cases as JSONL. Default: the package's.")
    ] = None,
    max_false_alarm_rate: Annotated[float, Option(min=0, max=1, help="Selects the threshold.")] = 0.05,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Measure how many conflicts a model finds and how many false alarms it raises, and select a threshold."""
    import asyncio

    from rich.console import Console
    from rich.progress import Progress

    from evenhand.calibration.cases import PACKAGED_CASES_PATH, read_cases
    from evenhand.calibration.run import run_calibration
    from evenhand.config.settings import load_command_settings

    cases = read_cases(data or PACKAGED_CASES_PATH)
    settings, listed_name = load_command_settings(config, model, upstream)
    names_backend = upstream or model != listed_name
    backend_settings = (None if names_backend else settings.reader.backend) or settings.select_model(listed_name)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Cases", total=len(cases))
        result = asyncio.run(
            run_calibration(settings, backend_settings, cases, max_false_alarm_rate, lambda: progress.advance(task))
        )
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
