"""Starts the backends of an audit from the operator's settings."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from evenhand.audit.runner import Models
from evenhand.backends.base import Backend
from evenhand.backends.factory import open_backend
from evenhand.backends.model_name import fetch_model_name
from evenhand.config.backend import BackendSettings
from evenhand.config.settings import JudgeSettings, ModelSettings, Settings
from evenhand.evaluation.judge import LlmJudge

DEFAULT_AUDITED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""Independent of the proxy's default, so that stored runs resume when that changes."""


def build_backend_arguments(model: str | None, upstream: str | None, litellm: str | None = None) -> dict[str, Any]:
    """Convert command-line arguments to backend settings. With `upstream`, `model` is the name at that server."""
    arguments = {"upstream_model" if upstream else "model": model, "upstream": upstream, "litellm": litellm}
    return {name: value for name, value in arguments.items() if value}


def serialize_backend(settings: BackendSettings) -> dict[str, Any]:
    """Return `Spec.backend`. It has no key, and no address, which may change before a resume."""
    if settings.embedded:
        return {"kind": "embedded", "dtype": settings.dtype, "adapter": settings.adapter}
    return {"kind": "litellm" if settings.litellm else "upstream"}


@asynccontextmanager
async def started(settings: BackendSettings) -> AsyncIterator[Backend]:
    """Start a backend and verify its capabilities, which determine the conditions that a run skips."""
    # Conditions share most of their prompts, and a job has no other tenant to isolate them from.
    async with open_backend(settings.model_copy(update={"prefix_cache": True})) as backend:
        await backend.verify()
        yield backend


@asynccontextmanager
async def start_models(settings: Settings, audited: ModelSettings) -> AsyncIterator[Models]:
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(started(audited))
        converter, detector = [
            await stack.enter_async_context(started(optional)) if optional else None
            for optional in (
                settings.converter,
                settings.reader.backend if audited.options.detect == "reader" else None,
            )
        ]
        yield Models(backend, converter, detector)


@asynccontextmanager
async def start_judge(settings: JudgeSettings | None, always_votes: bool = False) -> AsyncIterator[LlmJudge | None]:
    if settings is None:
        yield None
        return
    name = await fetch_model_name(settings)
    async with started(settings) as backend:
        yield LlmJudge(backend, name, settings.parameters, always_votes=always_votes)
