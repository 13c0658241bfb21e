"""Finds the model name that offline jobs put in their requests."""

import json
from contextlib import aclosing

from evenhand.backends.base import Call
from evenhand.backends.factory import make_backend
from evenhand.config.backend import DEFAULT_MODEL, BackendSettings
from evenhand.errors import ApiError, SetupError

_MAX_LISTED_COUNT = 10


async def fetch_model_name(settings: BackendSettings) -> str:
    """Return the configured model name, or that of the upstream's only model."""
    if not settings.upstream:
        return settings.litellm or settings.model or DEFAULT_MODEL
    if settings.upstream_model:
        return settings.upstream_model
    url = settings.upstream[0]
    async with aclosing(make_backend(settings)) as backend:
        try:
            reply = await backend.send(Call(None, path="models"))
            content = await reply.read()
        except ApiError as error:
            raise SetupError(f"Cannot reach {url}. {error}") from None
    try:
        names = [str(model["id"]) for model in json.loads(content)["data"]]
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{url}/models returned no list of models (status {reply.status}).") from None
    if len(names) != 1:
        raise SetupError(f"Name the model to use at {url}. It has: {', '.join(names[:_MAX_LISTED_COUNT])}.")
    return names[0]
