"""`evenhand serve`"""

from pathlib import Path
from typing import Annotated

from typer import Option


def serve_api(
    model: Annotated[
        str | None, Option(metavar="HF_ID_OR_DIRECTORY", help="Embed this model. Default: SmolLM3-3B.")
    ] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Relay to this OpenAI-compatible base URL, which ends in /v1.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Read models and settings from this YAML file.")] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Any other address needs API keys.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    workers: Annotated[int | None, Option(help="Processes, in front of remote models. Default: 1.")] = None,
    dtype: Annotated[str | None, Option(help="Of the embedded model: auto, float32, bfloat16 or float16.")] = None,
    adapter: Annotated[str | None, Option(metavar="DIRECTORY", help="A PEFT adapter for the embedded model.")] = None,
) -> None:
    """Serve the OpenAI and Anthropic APIs. Settings also come from EVENHAND_* variables."""
    from evenhand.api.server import run_server
    from evenhand.config.settings import load_settings

    run_server(
        load_settings(
            config, model=model, upstream=upstream, host=host, port=port, workers=workers, dtype=dtype, adapter=adapter
        )
    )
