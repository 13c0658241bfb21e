"""Settings of one backend."""

import os
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import NoDecode

from evenhand.config.base import StrictModel
from evenhand.errors import SetupError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
BACKEND_KEYS = ("model", "upstream", "litellm")
"""The keys that choose a backend. They exclude each other."""


def _split_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split_commas)


def _validate_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query:
        raise ValueError("must be a base URL such as http://127.0.0.1:8001/v1")
    if parts.username:
        raise ValueError("must not hold credentials; set upstream_api_key")
    if not parts.path.strip("/") or parts.path.rstrip("/").endswith("/completions"):
        raise ValueError("must be the base URL, which ends in /v1")
    return url.rstrip("/")


class BackendSettings(StrictModel):
    """Where a model runs. With none of `model`, `upstream` and `litellm`, the default model is embedded."""

    model: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    device: str = "auto"
    adapter: str | None = None
    max_batch: PositiveInt = 16
    max_queue: PositiveInt = 64
    prefix_cache: bool = False

    upstream: Annotated[tuple[Annotated[str, AfterValidator(_validate_base_url)], ...], NoDecode, CommaSeparated] = ()
    upstream_model: str | None = None
    upstream_api_key: SecretStr | None = None
    upstream_api_key_env: str | None = None
    require_rebalancing: bool = False
    timeout: PositiveFloat = 600

    litellm: str | None = None
    litellm_params: dict[str, Any] = {}

    @model_validator(mode="after")
    def _validate_backend_keys(self) -> Self:
        given_keys = [key for key in BACKEND_KEYS if getattr(self, key)]
        if len(given_keys) > 1:
            raise ValueError(
                f"{' and '.join(given_keys)} exclude each other; to rename a model upstream, use upstream_model"
            )
        if not self.embedded and (self.adapter or self.dtype != "auto"):
            raise ValueError("adapter and dtype apply to an embedded model only")
        if self.litellm and self.require_rebalancing:
            raise ValueError("litellm providers cannot rebalance")
        return self

    @property
    def embedded(self) -> bool:
        return not (self.upstream or self.litellm)

    def get_api_key(self) -> str | None:
        """Return the key that the operator configured for this backend."""
        if self.upstream_api_key_env:
            if key := os.environ.get(self.upstream_api_key_env, "").strip():
                return key
            raise SetupError(f"upstream_api_key_env names {self.upstream_api_key_env}, which is not set.")
        return self.upstream_api_key.get_secret_value().strip() or None if self.upstream_api_key else None
