"""Builds a backend from its settings."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from evenhand.backends.base import Backend
from evenhand.backends.replicas import ReplicaPool
from evenhand.config.backend import DEFAULT_MODEL, BackendSettings
from evenhand.errors import require_extras


def make_backend(settings: BackendSettings) -> Backend:
    """Build a backend, importing only what it needs. The caller starts and closes it."""
    api_key = settings.get_api_key()
    if settings.upstream:
        from evenhand.backends.vllm import VllmBackend

        replicas = [
            VllmBackend(
                url, api_key=api_key, timeout=settings.timeout, require_rebalancing=settings.require_rebalancing
            )
            for url in settings.upstream
        ]
        return replicas[0] if len(replicas) == 1 else ReplicaPool(replicas)
    if settings.litellm:
        from evenhand.backends.litellm import LiteLLMBackend

        return LiteLLMBackend(
            settings.litellm, api_key=api_key, timeout=settings.timeout, params=settings.litellm_params
        )
    with require_extras("Without --upstream URL the model is embedded, which", "local"):
        from evenhand.backends.embedded import EmbeddedBackend
    return EmbeddedBackend(
        settings.model or DEFAULT_MODEL,
        dtype=settings.dtype,
        device=settings.device,
        adapter=settings.adapter,
        max_batch=settings.max_batch,
        max_queue=settings.max_queue,
        prefix_cache=settings.prefix_cache,
    )


@asynccontextmanager
async def open_backend(settings: BackendSettings) -> AsyncIterator[Backend]:
    """Build and start a backend, and close it on exit."""
    async with aclosing(make_backend(settings)) as backend:
        await backend.start()
        yield backend
