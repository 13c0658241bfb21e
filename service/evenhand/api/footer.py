"""`footer: on`: appends the sides of a conflict that an answer left out."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from evenhand.backends.base import Reply
from evenhand.evaluation.judge import MAX_ANSWER_LENGTH, MAX_SIDE_COUNT
from evenhand.evaluation.stance import find_reported_sides
from evenhand.pipeline.disclosure import write_footer
from evenhand.pipeline.plan import Plan
from evenhand.protocol.answers import Answer, AnswerBuilder, AnswerBuilders
from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.serialization import JsonObject, decode_object, encode_json
from evenhand.protocol.sse import ServerSentEvent, encode_event, iter_events

# A prompt can ask for JSON, a code block, XML or DSPy's fields without any request parameter.
_STRUCTURED_START = re.compile(r'\{|\[\s*[\[{"\]]|\[[^\]]*\]\Z|```|<[A-Za-z?]')


class FooterWriter:
    """Appends a footer to each choice of one reply that needs it."""

    def __init__(
        self,
        protocol: ApiProtocol,
        plan: Plan,
        max_conflict_count: int,
        response_prefix: str,
        on_append: Callable[[], None],
    ) -> None:
        self._protocol, self._plan = protocol, plan
        self._conflicts = plan.conflicts[:max_conflict_count]
        self._response_prefix, self._on_append = response_prefix, on_append
        self._builders: AnswerBuilders = defaultdict(AnswerBuilder)
        self._finished_indexes: set[int] = set()

    def wrap_reply(self, reply: Reply) -> Reply:
        return reply.replace_chunks((self._wrap_stream if reply.streamed else self._wrap_body)(reply.chunks))

    async def _wrap_body(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        content = b"".join([chunk async for chunk in chunks])
        payload = decode_object(content)
        yield encode_json(payload) if payload and await self._append_footers([payload]) else content

    async def _wrap_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Delay the events that close a text until the next one shows whether the answer has ended."""
        delayed: list[tuple[ServerSentEvent, JsonObject]] = []
        async for event in iter_events(chunks):
            payload = event.parse_json()
            if event.data is None or (payload and payload.get("type") == "ping"):
                yield event.raw
                continue
            delayed.append((event, payload or {}))
            payloads = [payload for _, payload in delayed]
            if await self._append_footers(payloads):
                yield b"".join(encode_event(item, str(item.get("type", "")) if event.name else "") for item in payloads)
            elif self._protocol.is_closing_payload(payloads[-1]):
                continue
            else:
                yield b"".join(item.raw for item, _ in delayed)
            delayed.clear()
        if delayed:
            yield b"".join(item.raw for item, _ in delayed)

    async def _append_footers(self, payloads: list[JsonObject]) -> bool:
        """Read the last payload, and append to each choice that it finishes. Return whether `payloads` changed."""
        self._protocol.read_payload(payloads[-1], self._builders)
        is_changed = False
        for index, builder in self._builders.items():
            if builder.finish_reason and index not in self._finished_indexes:
                self._finished_indexes.add(index)
                footer = await asyncio.to_thread(self._format_footer, builder.build_answer(self._response_prefix))
                if footer:
                    self._protocol.append_text(payloads, index, footer)
                    self._on_append()
                    is_changed = True
        return is_changed

    def _format_footer(self, answer: Answer) -> str:
        if answer.ending == "tool_call" or not answer.text or _STRUCTURED_START.match(answer.text):
            return ""
        footers = []
        for rank, conflict in enumerate(self._conflicts):
            is_matchable = len(conflict.sides) <= MAX_SIDE_COUNT
            text = answer.text[:MAX_ANSWER_LENGTH]
            reported = find_reported_sides(self._plan.question, conflict, text) if is_matchable else None
            # Where matching is undecided, every side counts as missing. An answer may ignore a secondary conflict.
            missing = [index for index in range(len(conflict.sides)) if index not in (reported or ())]
            if missing and (rank == 0 or reported != frozenset()):
                footers.append(write_footer(conflict, missing, self._plan.evidence))
        return "".join(footers)
