"""A call with attention groups takes two round trips: one renders the prompt, one generates with its token spans."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

from evenhand.attention.arguments import KEY, RENDER_PATH, Rebalancing
from evenhand.backends.base import CHAT, Call, Capabilities, Reply, ServerHealth, prepend_chunk
from evenhand.backends.continuation import build_continuation_body, prepend_response_prefix
from evenhand.backends.openai import OpenAIBackend
from evenhand.backends.vllm.verifier import ServerVerifier
from evenhand.errors import UpstreamError, UpstreamStatusError
from evenhand.protocol.serialization import JsonObject, get_object, iter_objects
from evenhand.protocol.sse import EventSplitter, parse_events
from evenhand.protocol.token_spans import build_controls, map_token_groups

logger = logging.getLogger(__name__)

_RENDER_TIMEOUT_SECONDS = 30.0
_BAD_REQUEST_STATUSES = (400, 422)
_MISSING_ROUTE_STATUSES = (404, 405)
# vLLM sends these before it validates a streamed request's spans.
_PREAMBLE_EVENT_TYPES = ("response.created", "response.in_progress")


class _RebalancingSkipped(Exception):
    """Nothing was generated, so the call can be sent without spans. The message is one of a bounded set."""


class VllmBackend(OpenAIBackend):
    """Relays to any server, and adds rebalancing and response prefixes where it has verified support for them."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float = 600.0,
        connect_timeout: float = 5.0,
        require_rebalancing: bool = False,
    ) -> None:
        super().__init__(url, api_key=api_key, timeout=timeout, connect_timeout=connect_timeout)
        self._require_rebalancing = require_rebalancing
        self._verifier = ServerVerifier(self.complete, is_strict=require_rebalancing)
        self._logged_reasons: set[str] = set()

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self._verifier.profile.kind

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        return self._verifier.profile.capabilities

    @property
    def truncates_prompts(self) -> bool:  # type: ignore[override]
        return self._verifier.profile.truncates_prompts

    async def start(self) -> None:
        self._verifier.start_check()

    async def verify(self) -> Capabilities:
        if check := self._verifier.start_check(force=True):
            await asyncio.wait([check])
        return self.capabilities

    async def aclose(self) -> None:
        await self._verifier.aclose()
        await super().aclose()

    async def ready(self) -> bool:
        if not await super().ready():
            self._verifier.invalidate_profile()
            return False
        if self._require_rebalancing:
            await self._verifier.refresh_profile()
            return self.capabilities.rebalance
        self._verifier.start_check()
        return True

    def get_health(self) -> tuple[ServerHealth, ...]:
        (health,) = super().get_health()
        return (health._replace(rebalancing_disabled_reason=self._verifier.profile.disabled_reason),)

    async def send(self, call: Call) -> Reply:
        if call.body is None or not (call.groups or call.response_prefix):
            return await self._relay_call(call)
        await self._verifier.refresh_profile(call.get_credentials())
        if call.response_prefix and call.path == CHAT and self.capabilities.lead:
            body = build_continuation_body(call.body, call.response_prefix)
            reply = await self._generate_reply(replace(call, body=body, raw=None))
            if reply.status == 200:
                return prepend_response_prefix(reply, call.response_prefix)
            if reply.status not in _BAD_REQUEST_STATUSES:
                return reply
            # Some chat templates cannot continue a message.
            await reply.aclose()
        return await self._generate_reply(call)

    async def _generate_reply(self, call: Call) -> Reply:
        if call.groups and self.capabilities.rebalance:
            try:
                return await self._generate_rebalanced(call)
            except _RebalancingSkipped as error:
                if (reason := str(error)) not in self._logged_reasons:
                    self._logged_reasons.add(reason)
                    logger.warning("A request was sent without rebalancing: %s. This reason is logged once.", reason)
        return await self._relay_call(call)

    async def _generate_rebalanced(self, call: Call) -> Reply:
        body, messages = call.body or {}, call.parse_messages()
        _check_supported(body, messages)
        rebalancing = await self._build_rebalancing(call, messages)
        body = {**body, "vllm_xargs": get_object(body, "vllm_xargs") | {KEY: rebalancing.encode()}}
        reply = await self._relay_call(replace(call, body=body, raw=None, path=f"{KEY}/{call.path}"))
        if reply.status == 200 and reply.streamed:
            reply = await _read_stream_status(reply)
        if reply.status in _BAD_REQUEST_STATUSES + _MISSING_ROUTE_STATUSES:
            await reply.aclose()
            raise self._handle_rejection("generate with its spans", reply.status)
        return replace(reply, rebalanced=reply.status == 200)

    async def _build_rebalancing(self, call: Call, messages: list[JsonObject]) -> Rebalancing:
        path = RENDER_PATH if call.path == CHAT else f"{RENDER_PATH}/{call.path}"
        try:
            async with asyncio.timeout(_RENDER_TIMEOUT_SECONDS):
                rendered = await self.complete(Call(call.body, call.raw, path, call.headers))
            fingerprint, prompt_hash = itemgetter("fingerprint", "prompt")(rendered)
            text, offsets, token_ids = itemgetter("text", "offsets", "token_ids")(rendered)
        except UpstreamStatusError as error:
            raise self._handle_rejection("render its prompt", error.upstream_status) from None
        except (UpstreamError, TimeoutError, KeyError):
            raise _RebalancingSkipped("the render request failed or timed out") from None

        if not self._verifier.is_verified(fingerprint):
            self._verifier.invalidate_profile()
            await self._verifier.refresh_profile(call.get_credentials())
            if not self._verifier.is_verified(fingerprint):
                raise _RebalancingSkipped("the server has changed and is not verified yet")
        groups = await asyncio.to_thread(map_token_groups, messages, call.groups, text, offsets)
        if not groups:
            raise _RebalancingSkipped("the chat template dropped or altered its evidence")
        controls = await asyncio.to_thread(build_controls, call.groups, text, offsets, token_ids)
        try:
            return Rebalancing(groups, len(offsets) - 1, prompt_hash, controls)
        except ValueError as error:
            raise _RebalancingSkipped(error) from None

    def _handle_rejection(self, action: str, status: int) -> _RebalancingSkipped:
        if status in _MISSING_ROUTE_STATUSES:
            self._verifier.invalidate_profile()
        return _RebalancingSkipped(f"vLLM answered {status} to the request to {action}")

    async def _relay_call(self, call: Call) -> Reply:
        try:
            return await super().send(call)
        except UpstreamError:
            # A server that was down may restart with another configuration.
            self._verifier.invalidate_profile()
            raise


def _check_supported(body: Mapping[str, Any], messages: list[JsonObject]) -> None:
    if body.get("use_beam_search") or not isinstance(body.get("vllm_xargs") or {}, dict):
        raise _RebalancingSkipped("it uses beam search, or its vllm_xargs is not an object")
    if any("text" not in part for message in messages for _, part in iter_objects(message.get("content"))):
        raise _RebalancingSkipped("it holds media")
    # After a built-in tool call, vLLM generates from a longer prompt with the same arguments.
    if any(tool.get("type") not in (None, "function", "custom") for _, tool in iter_objects(body.get("tools"))):
        raise _RebalancingSkipped("it uses a built-in tool")


async def _read_stream_status(reply: Reply) -> Reply:
    """Read up to the first generated event, and set the status to 400 if vLLM rejected the request instead.

    vLLM rejects a streamed request after status 200: with an error event or, for Responses, by disconnecting.
    """
    head, splitter, has_preamble = b"", EventSplitter(), False
    try:
        async for chunk in reply.chunks:
            head += chunk
            for event in parse_events(b"".join(splitter.split_chunk(chunk))):
                payload = event.parse_json() or {}
                if payload.get("type") in _PREAMBLE_EVENT_TYPES:
                    has_preamble = True
                elif event.data is not None:
                    status = 400 if _is_rejection(payload) else 200
                    return replace(reply, status=status, chunks=prepend_chunk(head, reply.chunks))
    except BaseException as error:
        await reply.aclose()
        if not (has_preamble and isinstance(error, UpstreamError) and error.code == "upstream_failed"):
            raise
    return replace(reply, status=400)


def _is_rejection(payload: JsonObject) -> bool:
    is_bad_request = get_object(payload, "error").get("type") in ("BadRequestError", "invalid_request_error")
    return is_bad_request or payload.get("type") == "response.failed"
