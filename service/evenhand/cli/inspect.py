"""`evenhand inspect`: what would be sent for a request, and why."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evenhand.errors import EvenhandError

if TYPE_CHECKING:
    from evenhand.config.options import Options
    from evenhand.config.settings import Settings
    from evenhand.pipeline.plan import Plan
    from evenhand.protocol.base import ApiProtocol

_MESSAGES_BLOCK_TYPES = ("tool_use", "tool_result", "document", "search_result")


def inspect_request(
    request: Annotated[
        Path,
        Argument(help="A request body as JSON, in any of the four protocols; - is standard input.", show_default=False),
    ],
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    config: Annotated[Path | None, Option(metavar="FILE", help="The server's settings.")] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="The model that detects: one to embed, or its name at --upstream or in --config."),
    ] = None,
    upstream: Annotated[str | None, Option(metavar="URL", help="Detect with the model at this base URL.")] = None,
) -> None:
    """Show what would go upstream for a request, as a diff with reasons. Unless a model is named, only rules detect."""
    from evenhand.api.options import OptionResolver
    from evenhand.api.routing import find_model
    from evenhand.config.settings import load_command_settings
    from evenhand.pipeline.report import format_diff, report_conversation

    settings, listed_name = load_command_settings(config, model, upstream)
    body = _read_body(request, settings.limits.body_bytes)
    model_name = listed_name or (body["model"] if isinstance(body.get("model"), str) else None)
    resolver = OptionResolver(settings, find_model(settings.served_models, model_name))
    options = resolver.resolve_options(body.pop("evenhand", None))
    conversation = _infer_protocol(body).parse_conversation(body)
    plan = _plan_request(conversation.view, options, settings, model_name)
    plan = plan.mark_unchecked(conversation.unchecked_reason)
    if as_json:
        output = json.dumps(report_conversation(conversation, plan), indent=2, ensure_ascii=False) + "\n"
    else:
        output = format_diff(conversation.view, plan)
    sys.stdout.buffer.write(output.encode(errors="backslashreplace"))
    sys.stdout.flush()


def _read_body(path: Path, max_bytes: int) -> dict[str, Any]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
        content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise EvenhandError(f"{path} is over the limit of {max_bytes} bytes")
    try:
        body = json.loads(content)
    except json.JSONDecodeError as error:
        raise EvenhandError(f"{path} is not JSON: {error}") from None
    except UnicodeDecodeError:
        raise EvenhandError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError):
        raise EvenhandError(f"{path} is nested too deeply, or holds a number with too many digits") from None
    # A report holds its request under this key, and so can be inspected again.
    if isinstance(body, dict) and "messages" not in body and "request" in body:
        body = body["request"]
    if not isinstance(body, dict) or body.keys().isdisjoint(("messages", "input", "prompt")):
        raise EvenhandError(f"{path} must hold a request: a JSON object with `messages`, `input` or `prompt`")
    return body


def _infer_protocol(body: Mapping[str, Any]) -> "ApiProtocol":
    from evenhand.protocol import registry
    from evenhand.protocol.serialization import iter_objects

    if "messages" not in body:
        return registry.RESPONSES if "input" in body else registry.COMPLETIONS
    blocks = (
        block for _, message in iter_objects(body["messages"]) for _, block in iter_objects(message.get("content"))
    )
    is_messages = "system" in body or any(block.get("type") in _MESSAGES_BLOCK_TYPES for block in blocks)
    return registry.MESSAGES if is_messages else registry.CHAT_COMPLETIONS


def _plan_request(view: Mapping[str, Any], options: "Options", settings: "Settings", model_name: str | None) -> "Plan":
    """Plan with the models that `settings` names. The default embedded model is never loaded."""
    import asyncio

    from evenhand.api.routing import find_model
    from evenhand.config.backend import BACKEND_KEYS
    from evenhand.pipeline.planner import make_plan

    model = settings.reader.backend or find_model(settings.served_models, model_name)
    is_named = model is not settings or any(getattr(model, key) for key in BACKEND_KEYS)
    needs_detector = is_named and options.detect == "reader" and options.mode != "off"
    needs_converter = settings.converter and options.normalize in ("table", "infobox", "kg")
    if not needs_detector and not needs_converter:
        return make_plan(view, options, settings.policy)

    from contextlib import AsyncExitStack

    from evenhand.backends.converter import make_converter
    from evenhand.backends.factory import open_backend
    from evenhand.detection.model import ModelConflictDetector
    from evenhand.pipeline.planner import Planner

    async def plan_with_models() -> "Plan":
        async with AsyncExitStack() as stack:
            detector = converter = None
            if needs_detector:
                backend = await stack.enter_async_context(open_backend(model))
                detector = ModelConflictDetector(settings.reader, backend, model.upstream_model or model_name or "")
            if needs_converter and settings.converter:
                backend = await stack.enter_async_context(open_backend(settings.converter))
                converter = make_converter(backend, settings.converter.upstream_model or "")
            return await Planner(settings.policy, detector=detector, converter=converter).make_plan(view, options)

    return asyncio.run(plan_with_models())
