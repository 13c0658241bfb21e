"""Determines in the background what the server behind a URL supports, and again when it may have changed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from evenhand.attention.arguments import STATUS_PATH, VERSION
from evenhand.backends.base import Call, Capabilities, Headers
from evenhand.backends.vllm.canary import run_canary
from evenhand.errors import UpstreamError, UpstreamStatusError
from evenhand.protocol.serialization import iter_objects

logger = logging.getLogger(__name__)

CHECK_TIMEOUT_SECONDS = 120.0
MAX_WAIT_SECONDS = 3.0
"""How long after the start of a check a request still waits for it."""
MIN_INTERVAL_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 60.0
_CANARY_TTL_SECONDS = {True: 600.0, False: 60.0}
"""By whether the canary passed."""


class ServerProfile(NamedTuple):
    kind: str
    disabled_reason: str | None
    """Why the server does not rebalance, or None if rebalancing is verified."""
    can_continue: bool = True
    ttl_seconds: float = 30.0
    truncates_prompts: bool = False

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(rebalance=self.disabled_reason is None, lead=self.can_continue)


_UNKNOWN = ServerProfile("openai", "The server has not answered yet.", can_continue=False)
_OTHER = ServerProfile("openai", "The server is not vLLM.", can_continue=False, ttl_seconds=3600.0)
_OTHER_WITH_CONTINUATION = _OTHER._replace(can_continue=True, ttl_seconds=300.0)
_OLLAMA = _OTHER._replace(truncates_prompts=True)
_STOCK = ServerProfile("vllm", "vLLM runs without the plugin; set VLLM_PLUGINS=evenhand there.", ttl_seconds=300.0)
_MISMATCHED = ServerProfile("vllm", "The plugin is from an incompatible version of Evenhand.")
_INEFFECTIVE = ServerProfile("vllm", "The plugin failed the canary: spans did not change the logprobs as expected.")
_VERIFIED = ServerProfile("vllm", None)


class _CanaryResult(NamedTuple):
    passed: bool
    expires_at: float


class ServerVerifier:
    """Checks run only on demand and one at a time, so an idle proxy sends nothing."""

    def __init__(self, complete_call: Callable[[Call], Awaitable[Any]], *, is_strict: bool) -> None:
        """With `is_strict`, a profile expires after `MIN_INTERVAL_SECONDS`, and requests wait for a whole check."""
        self.profile = _UNKNOWN
        self._complete_call, self._is_strict = complete_call, is_strict
        self._canary_results: dict[str, _CanaryResult] = {}
        self._task: asyncio.Task[None] | None = None
        self._started_at = self._next_check_at = 0.0
        self._backoff_seconds = MIN_INTERVAL_SECONDS
        self._is_stale = True
        self._needs_credentials = False

    def is_verified(self, fingerprint: str) -> bool:
        return fingerprint in self._canary_results and self._canary_results[fingerprint].passed

    def invalidate_profile(self) -> None:
        self._is_stale = True
        self._next_check_at = min(self._next_check_at, self._started_at + MIN_INTERVAL_SECONDS)

    def start_check(self, credentials: Headers = (), *, force: bool = False) -> asyncio.Task[None] | None:
        """Return the running check, and start one if it is due. `credentials` are a client's, if the proxy has none."""
        if self._task is None or self._task.done():
            if not (force or time.monotonic() >= self._next_check_at or (self._needs_credentials and credentials)):
                return None
            self._started_at = time.monotonic()
            self._task = asyncio.create_task(self._run_check(credentials))
        return self._task

    async def refresh_profile(self, credentials: Headers = ()) -> None:
        """Start a check if one is due, and wait for it only if the profile is stale."""
        if (task := self.start_check(credentials)) and self._is_stale:
            remaining_seconds = max(0.0, self._started_at + MAX_WAIT_SECONDS - time.monotonic())
            await asyncio.wait([task], timeout=None if self._is_strict else remaining_seconds)

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run_check(self, credentials: Headers) -> None:
        self._needs_credentials = False
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
                profile = await self._fetch_profile(credentials)
        except UpstreamStatusError as error:
            self._needs_credentials = not credentials and error.upstream_status in (401, 403)
            delay = self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)
        except (UpstreamError, TimeoutError):
            # Retrying a server that is down puts no load on it, so there is no backoff.
            delay = MIN_INTERVAL_SECONDS
        else:
            if profile != self.profile:
                self._log_change(profile)
            self.profile, self._is_stale, self._backoff_seconds = profile, False, MIN_INTERVAL_SECONDS
            delay = MIN_INTERVAL_SECONDS if self._is_strict else profile.ttl_seconds
        self._next_check_at = time.monotonic() + delay

    async def _fetch_profile(self, credentials: Headers) -> ServerProfile:
        match await self._fetch_json("models", credentials):
            case {"data": [{"owned_by": "vllm"}, *_]}:
                return await self._fetch_plugin_profile(credentials)
            case {"data": [{"owned_by": "sglang" | "llamacpp"}, *_]}:
                return _OTHER_WITH_CONTINUATION
            case {"data": models} if any(model.get("owned_by") == "library" for _, model in iter_objects(models)):
                return _OLLAMA
            case _:
                # Other servers may ignore `continue_final_message` and start a new answer.
                return _OTHER

    async def _fetch_plugin_profile(self, credentials: Headers) -> ServerProfile:
        match await self._fetch_json(STATUS_PATH, credentials):
            case {"version": version} if version != VERSION:
                return _MISMATCHED
            case {"unsupported": list(reasons)} if reasons:
                summary = "; ".join(str(reason).rstrip(".") for reason in reasons)[:500]
                return ServerProfile("vllm", f"The plugin cannot rebalance this model: {summary}.")
            case {"fingerprint": str(fingerprint), "model": str(model)}:
                return _VERIFIED if await self._check_canary(fingerprint, model, credentials) else _INEFFECTIVE
            case _:
                return _STOCK

    async def _fetch_json(self, path: str, credentials: Headers) -> Any:
        """Return the JSON at `path`, or None if the server has none there."""
        try:
            return await self._complete_call(Call(None, path=path, headers=credentials))
        except UpstreamError as error:
            if _is_retryable(error):
                raise
            return None

    async def _check_canary(self, fingerprint: str, model: str, credentials: Headers) -> bool:
        cached = self._canary_results.get(fingerprint)
        if cached and cached.expires_at > time.monotonic():
            return cached.passed
        try:
            passed = await run_canary(
                lambda body: self._complete_call(Call(body, path="completions", headers=credentials)), model
            )
        except UpstreamError as error:
            if _is_retryable(error):
                raise
            passed = False
        except (LookupError, TypeError, ValueError):
            passed = False
        now = time.monotonic()
        self._canary_results = {key: result for key, result in self._canary_results.items() if result.expires_at > now}
        self._canary_results[fingerprint] = _CanaryResult(passed, now + _CANARY_TTL_SECONDS[passed])
        return passed

    def _log_change(self, profile: ServerProfile) -> None:
        if profile.disabled_reason is None:
            logger.info("Attention rebalancing is verified on the upstream.")
            return
        has_plugin = profile.kind == "vllm" and profile is not _STOCK
        level = logging.WARNING if has_plugin or self._is_strict or self.profile is not _UNKNOWN else logging.INFO
        logger.log(level, "Attention rebalancing is off; the other stages still run. %s", profile.disabled_reason)


def _is_retryable(error: UpstreamError) -> bool:
    """Return whether the same request might succeed later, or with credentials."""
    if isinstance(error, UpstreamStatusError):
        return error.upstream_status in (401, 403, 408, 429, 500, 502, 503, 504)
    return error.code is not None
