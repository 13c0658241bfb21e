"""One generation request in any protocol: plan it, send it, relay the answer and submit it to the monitor."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.types import Send

from evenhand.api.access import identify_caller
from evenhand.api.body import RequestBody
from evenhand.api.footer import FooterWriter
from evenhand.api.forwarding import UpstreamRequest
from evenhand.api.gateway import Gateway
from evenhand.api.headers import get_internal_headers
from evenhand.api.relay import relay_reply
from evenhand.api.truncation import is_prompt_truncated
from evenhand.backends.base import Headers, Reply
from evenhand.config.options import Options
from evenhand.detection.conflict import Detection, DetectionRequest
from evenhand.detection.model import ModelConflictDetector
from evenhand.errors import BadRequest
from evenhand.monitoring.monitor import Exchange
from evenhand.monitoring.pipeline_metrics import Arm
from evenhand.pipeline.disclosure import has_set_format
from evenhand.pipeline.plan import Plan
from evenhand.pipeline.report import format_diff, report_conflicts, report_conversation
from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.serialization import JsonObject

_REFUSAL_STATUSES = (400, 413, 422)
_MAX_JUDGED_BYTES = 4 * 2**20


class GenerationHandler:
    def __init__(self, gateway: Gateway, request: Request, body: RequestBody, protocol: ApiProtocol) -> None:
        self._gateway, self._request, self._protocol = gateway, request, protocol
        self._conversation = protocol.parse_conversation(body.fields)
        self._upstream = UpstreamRequest(gateway, request, body, protocol.path)
        self._state, self._route = self._upstream.state, self._upstream.route
        self._options = self._route.option_resolver.resolve_options(
            body.options, request.headers.get("x-evenhand-mode")
        )

    async def send_inspection(self, send: Send) -> None:
        plan = await self._make_plan(self._options, has_timeout=False)
        diff = await asyncio.to_thread(format_diff, self._conversation.view, plan)
        reply = Reply.of(report_conversation(self._conversation, plan) | {"diff": diff})
        await relay_reply(reply, send, self._state)

    async def send_answer(self, send: Send) -> None:
        gateway, start_time = self._gateway, time.perf_counter()
        arm, options = self._assign_arm()
        plan = await self._make_plan(options, has_timeout=True)
        if arm == "control" and plan.skipped == "mode_shadow":
            plan = replace(plan, skipped="control")
        planning_seconds, is_answered = time.perf_counter() - start_time, False
        try:
            plan, reply = await self._send_plan(plan)
            is_answered = reply.status == 200
        finally:
            gateway.monitor.metrics.record_plan(self._state.model_label, plan, is_answered=is_answered)
            gateway.traffic.overhead.labels(self._state.model_label).observe(planning_seconds)
        if is_answered and (plan.evidence or options.report):
            await self._relay_answer(reply, send, plan, arm, options)
        else:
            await relay_reply(reply, send, self._state, gateway.traffic, self._format_headers(plan, reply))

    async def _relay_answer(self, reply: Reply, send: Send, plan: Plan, arm: Arm, options: Options) -> None:
        gateway, state = self._gateway, self._state
        self._record_accepted(plan, reply, options)
        prefix = reply.response_prefix or self._protocol.get_echoed_text(self._get_sent_body(plan))
        is_judged, content = gateway.monitor.needs_response(plan), bytearray()
        if is_judged:
            # Before the footer is added, since DCR counts only the model's own words.
            reply = replace(reply, chunks=_tee_stream(reply.chunks, content))
        reply = self._extend_reply(reply, plan, options, prefix)
        try:
            await relay_reply(reply, send, state, gateway.traffic, self._format_headers(plan, reply))
        finally:
            if is_judged:
                choice_count = self._conversation.view.get("n")
                exchange = Exchange(
                    state.model_label,
                    arm,
                    bytes(content),
                    request_id=state.request_id,
                    caller=identify_caller(self._request),
                    path=self._protocol.path,
                    is_streamed=reply.streamed,
                    is_complete=state.is_delivered and len(content) < _MAX_JUDGED_BYTES,
                    response_prefix=prefix,
                    choice_count=max(choice_count, 1) if isinstance(choice_count, int) else 1,
                )
                gateway.monitor.submit_exchange(plan, exchange, self._detector)

    def _assign_arm(self) -> tuple[Arm, Options]:
        if self._options.mode != "on":
            return "shadow", self._options
        if random.random() < self._gateway.settings.monitor.control_share:
            return "control", self._options.model_copy(update={"mode": "shadow"})
        return "treated", self._options

    async def _make_plan(self, options: Options, *, has_timeout: bool) -> Plan:
        if self._gateway.settings.converter and options.normalize in ("table", "infobox", "kg"):
            await self._gateway.authenticate_upstream(self._request)
        timeout_seconds = self._gateway.detector_timeouts[self._route.name] if has_timeout else None
        planner = self._gateway.create_planner(self._detect_conflicts, timeout_seconds)
        plan = await planner.make_plan(self._conversation.view, options)
        return plan.mark_unchecked(self._conversation.unchecked_reason)

    @cached_property
    def _detector(self) -> ModelConflictDetector:
        cache_salt = self._conversation.body.get("cache_salt")
        return self._gateway.create_detector(
            self._route,
            self._upstream.model,
            get_internal_headers(self._upstream.headers),
            cache_salt if isinstance(cache_salt, str) else None,
        )

    async def _detect_conflicts(self, request: DetectionRequest) -> Detection:
        # The request's own backend checks the credentials of the detector's calls. `reader.backend` never sees them.
        if self._gateway.settings.reader.backend:
            await self._gateway.authenticate_upstream(self._request)
        return await self._detector(request)

    async def _send_plan(self, plan: Plan) -> tuple[Plan, Reply]:
        """A rewrite can exceed the context window. The original request is then sent instead."""
        upstream, original = self._upstream, self._conversation.body
        if plan.request is self._conversation.view and not plan.groups:
            return plan, await upstream.send_body(original)
        if self._route.backend.truncates_prompts and await is_prompt_truncated(
            self._route.backend, upstream.model, get_internal_headers(upstream.headers), plan.request
        ):
            return replace(plan, rewrite=None, skipped="prompt_truncated"), await upstream.send_body(original)
        try:
            reply = await upstream.send_body(self._get_sent_body(plan), plan.groups, plan.response_prefix)
        except BadRequest:
            pass
        else:
            if reply.status not in _REFUSAL_STATUSES:
                return plan, reply
            await reply.aclose()
        reply = await upstream.send_body(original)
        skipped = "rewrite_refused" if reply.status == 200 else "request_refused"
        return replace(plan, rewrite=None, skipped=skipped), reply

    def _get_sent_body(self, plan: Plan) -> Mapping[str, Any]:
        if self._conversation.view is self._conversation.body:
            return plan.request
        return self._conversation.apply_edits(plan.rewrite.edits if plan.rewrite else ())

    def _format_headers(self, plan: Plan, reply: Reply) -> Headers:
        applied = ",".join((*plan.applied, "rebalance") if reply.rebalanced else plan.applied)
        headers = [(b"x-evenhand-conflicts", b"%d" % len(plan.conflicts)), (b"x-evenhand-applied", applied.encode())]
        dropped_rewrite = plan.skipped if plan.skipped in ("rewrite_refused", "prompt_truncated") else None
        reason = (
            plan.unchecked_reason or self._conversation.unchecked_reason or dropped_rewrite or plan.detector_fallback
        )
        return [*headers, (b"x-evenhand-skipped", reason.encode())] if reason else headers

    def _record_accepted(self, plan: Plan, reply: Reply, options: Options) -> None:
        self._gateway.capture.submit_request(self._conversation.view, plan, options.evidence)
        if plan.groups:
            failure = "missing" if self._route.option_resolver.expects_rebalancing else "unavailable"
            result = "applied" if reply.rebalanced else failure
            self._gateway.traffic.rebalance.labels(self._state.model_label, result).inc()

    def _extend_reply(self, reply: Reply, plan: Plan, options: Options, response_prefix: str) -> Reply:
        """Add the footer and the report, if the options ask for them."""
        has_footer = options.footer == "on" and options.mode == "on" and plan.conflicts
        if has_footer and not has_set_format(self._conversation.view):
            max_count = self._gateway.settings.policy.max_noted
            on_append = self._gateway.monitor.metrics.footers.labels(self._state.model_label).inc
            reply = FooterWriter(self._protocol, plan, max_count, response_prefix, on_append).wrap_reply(reply)
        if options.report:
            is_full = options.report is True
            reply = _add_report(
                reply, report_conversation(self._conversation, plan) if is_full else report_conflicts(plan)
            )
        return reply


def _add_report(reply: Reply, content: JsonObject) -> Reply:
    """Add the key `evenhand` to a JSON body, or to the first event of a stream."""
    is_pending = True

    def add_to_first_payload(payload: JsonObject) -> bool:
        nonlocal is_pending
        if not is_pending or payload.get("type") == "ping":
            return False
        payload["evenhand"], is_pending = content, False
        return True

    return reply.update_payloads(add_to_first_payload)


async def _tee_stream(chunks: AsyncIterator[bytes], copy: bytearray) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        if len(copy) < _MAX_JUDGED_BYTES:
            copy += chunk
        yield chunk
