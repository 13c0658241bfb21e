"""Builds prompt tokens from a request's messages and the model's chat template."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson
from jinja2 import TemplateError
from tokenizers import Tokenizer

from evenhand.attention.groups import PAPER_RULE, RebalancingControls, TokenGroup
from evenhand.engine.request import ChatMessage, ChatRequest, ToolCall
from evenhand.errors import BadRequest
from evenhand.protocol.serialization import JsonObject
from evenhand.protocol.spans import AttentionGroup, TextSpan
from evenhand.protocol.token_spans import TextLocation, build_controls, locate_texts, map_token_groups

_PART_SEPARATOR = "\n"
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Token(NamedTuple):
    id: int
    start: int
    end: int


class TokenizedPrompt(NamedTuple):
    ids: list[int]
    groups: tuple[TokenGroup, ...] = ()
    response_prefix: str = ""
    """The end of the prompt that the response repeats."""
    continues_text: bool = False
    """Whether the first generated token continues the prompt's text, so that decoding it needs the preceding tokens."""
    closing_token_count: int = 1
    """The number of tokens after the last message's text."""
    candidate_token_ids: tuple[int, ...] = ()
    """If set, `top_logprobs` lists these tokens instead of the most probable."""
    fixed_token_count: int = 0
    """The number of leading tokens that hold no client's text, so that all requests may share their cache."""
    controls: RebalancingControls = PAPER_RULE


class PromptBuilder:
    """Thread-safe."""

    def __init__(self, tokenizer: Any, context_length: int) -> None:
        self._apply_template = tokenizer.apply_chat_template
        self._context_length = context_length
        self._encoder = _copy_tokenizer(tokenizer.backend_tokenizer)
        added = self._encoder.get_added_tokens_decoder()
        special = [token.content for token in added.values() if token.special]
        # Some tokenizers do not flag their role markers as special. The template shows which they are.
        template = tokenizer.get_chat_template()
        markers = [token.content for token in added.values() if token.content[0] in "<[" and token.content in template]
        self._control_token_ids = {self._encoder.token_to_id(text) for text in special + markers}
        self._mask_control, self._mask_special = _make_masker(special + markers), _make_masker(special)
        self._text_encoder = _copy_tokenizer(tokenizer.backend_tokenizer)
        self._text_encoder.add_special_tokens(markers)
        self._text_encoder.encode_special_tokens = True
        self._max_character_count = context_length * max(map(len, self._encoder.get_vocab()))

    def build_prompt(
        self,
        request: ChatRequest,
        groups: Sequence[AttentionGroup] = (),
        response_prefix: str = "",
        fixed_message_count: int = 0,
    ) -> TokenizedPrompt:
        messages = _map_text([_convert_message(message) for message in request.messages], _replace_surrogates)
        continued_text = messages.pop()["content"] if request.continue_final_message else ""
        text = self._render_messages(messages, request.enable_thinking)
        self._check_character_count(text + continued_text)
        # Text inside an open reasoning block would not start the answer.
        if text.rstrip().endswith("<think>"):
            if continued_text:
                message = "`continue_final_message` is unsupported while the chat template opens a reasoning block."
                raise BadRequest(message, param="continue_final_message")
            response_prefix = ""
        suffix = continued_text + _replace_surrogates(response_prefix)
        masked_text = self._render_masked(messages, request.enable_thinking) or text
        tokens = self._tokenize_text(text + suffix, masked_text + self._mask_control(suffix))
        self._check_token_count(len(tokens))
        locations = _locate_messages(messages, text)
        end = max((location.end for location in locations.values()), default=len(text))
        fixed_end = _find_fixed_end(locations, fixed_message_count)
        return TokenizedPrompt(
            ids=[token.id for token in tokens],
            groups=_map_groups(request, groups, messages, text, tokens),
            controls=_build_token_controls(groups, text, tokens),
            response_prefix=response_prefix,
            continues_text=bool(suffix),
            closing_token_count=max(sum(token.start >= end for token in tokens), 1),
            fixed_token_count=sum(token.end <= fixed_end for token in tokens) if fixed_end else 0,
        )

    def build_raw_prompt(self, request: ChatRequest, groups: Sequence[AttentionGroup] = ()) -> TokenizedPrompt:
        """Tokenize the request's one message without the chat template, as `/v1/completions` does."""
        text = _replace_surrogates(_convert_message(request.messages[0])["content"])
        self._check_character_count(text)
        tokens = _encode_text(self._encoder, text, add_special_tokens=True)
        self._check_token_count(len(tokens))
        token_groups = _map_groups(request, groups, [{"content": text}], text, tokens)
        controls = _build_token_controls(groups, text, tokens)
        return TokenizedPrompt([token.id for token in tokens], token_groups, continues_text=True, controls=controls)

    def build_candidate_prompt(
        self, request: ChatRequest, groups: Sequence[AttentionGroup], response_prefix: str, candidates: Sequence[str]
    ) -> TokenizedPrompt:
        """Return the prompt up to the first token at which two continuations of `response_prefix` differ."""
        first, second = (self.build_prompt(request, groups, response_prefix + candidate) for candidate in candidates)
        for index, ids in enumerate(zip(first.ids, second.ids, strict=False)):
            if ids[0] != ids[1]:
                return first._replace(ids=first.ids[:index], response_prefix=response_prefix, candidate_token_ids=ids)
        raise BadRequest("No token distinguishes the two candidates, or the model's answers start with reasoning.")

    def _render_messages(self, messages: list[JsonObject], enable_thinking: bool) -> str:
        try:
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": enable_thinking}
            return str(self._apply_template(messages, **options))
        except (TemplateError, TypeError, IndexError) as error:
            # A template's `raise_exception` gives a plain TemplateError. Any other error might quote a message.
            cause = str(error) if type(error) is TemplateError else type(error).__name__
            raise BadRequest(f"The model's chat template rejected the messages: {cause}", param="messages") from None

    def _render_masked(self, messages: list[JsonObject], enable_thinking: bool) -> str | None:
        """Render the messages with their special-token text masked, or return None if they have none."""
        # Assistant turns keep the markers that the model writes itself, such as those around its reasoning.
        masked_messages = [
            _map_text(message, self._mask_special if message["role"] == "assistant" else self._mask_control)
            for message in messages
        ]
        return None if masked_messages == messages else self._render_messages(masked_messages, enable_thinking)

    def _tokenize_text(self, text: str, masked_text: str) -> list[_Token]:
        """Tokenize `text`. Only the control tokens that are also in `masked_text` come from the template."""
        tokens = _encode_text(self._encoder, text)
        if masked_text == text:
            return tokens
        if len(masked_text) != len(text):
            raise BadRequest("This model's chat template acts on special-token text in a message.", param="messages")
        result: list[_Token] = []
        offset = 0
        for token in tokens:
            span = slice(token.start, token.end)
            if token.id in self._control_token_ids and masked_text[span] == text[span]:
                result += [*_encode_text(self._text_encoder, text[offset : token.start], offset), token]
                offset = token.end
        return result + _encode_text(self._text_encoder, text[offset:], offset)

    def _check_character_count(self, text: str) -> None:
        if len(text) > self._max_character_count:
            raise self._build_overflow_error(f"{len(text)} characters")

    def _check_token_count(self, token_count: int) -> None:
        if token_count >= self._context_length:
            raise self._build_overflow_error(f"{token_count} tokens")
        if not token_count:
            raise BadRequest("The prompt is empty.", param="messages")

    def _build_overflow_error(self, size: str) -> BadRequest:
        message = f"This model's maximum context length is {self._context_length} tokens, and the prompt has {size}."
        return BadRequest(message, param="messages", code="context_length_exceeded")


def _make_masker(tokens: Sequence[str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, tokens)))
    return partial(pattern.sub, lambda match: "x" * len(match[0]))


def _copy_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    return copy


def _encode_text(encoder: Tokenizer, text: str, offset: int = 0, *, add_special_tokens: bool = False) -> list[_Token]:
    # Unlike `encode`, the batch call releases the GIL.
    (encoding,) = encoder.encode_batch([text], add_special_tokens=add_special_tokens)
    pairs = zip(encoding.ids, encoding.offsets, strict=True)
    return [_Token(token_id, start + offset, end + offset) for token_id, (start, end) in pairs]


def _convert_message(message: ChatMessage) -> JsonObject:
    result = message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    result["role"] = "system" if message.role == "developer" else message.role
    result["content"] = _PART_SEPARATOR.join(part.heading + part.text for part in message.content)
    if message.tool_calls:
        result["tool_calls"] = [_convert_tool_call(call) for call in message.tool_calls]
    return result


def _convert_tool_call(call: ToolCall) -> JsonObject:
    """Templates expect a call's arguments as an object, where OpenAI's format has a string."""
    try:
        arguments = orjson.loads(call.function.arguments)
    except orjson.JSONDecodeError:
        arguments = call.function.arguments
    return {"id": call.id, "type": call.type, "function": {"name": call.function.name, "arguments": arguments}}


def _locate_messages(messages: list[JsonObject], text: str) -> dict[int, TextLocation]:
    """Return the location of each message in `text`. Raises `BadRequest` if a tool message is missing there."""
    locations = {index: location for (index, _), location in locate_texts(messages, text).items()}
    for index, message in enumerate(messages):
        if message["role"] == "tool" and message["content"].strip() and index not in locations:
            raise BadRequest("This model's chat template omits tool messages.", param=f"messages.{index}")
    return locations


def _find_fixed_end(locations: dict[int, TextLocation], fixed_message_count: int) -> int:
    """Return the end of the last fixed message that precedes all others. A template may move the system message."""
    limit = min((location.start for index, location in locations.items() if index >= fixed_message_count), default=0)
    return max((location.end for location in locations.values() if location.end <= limit), default=0)


def _map_groups(
    request: ChatRequest, groups: Sequence[AttentionGroup], messages: list[JsonObject], text: str, tokens: list[_Token]
) -> tuple[TokenGroup, ...]:
    if not groups:
        return ()
    shifted = [group._replace(spans=tuple(_shift_span(span, request) for span in group.spans)) for group in groups]
    return map_token_groups(messages, shifted, text, [(token.start, token.end) for token in tokens])


def _build_token_controls(groups: Sequence[AttentionGroup], text: str, tokens: list[_Token]) -> RebalancingControls:
    if not groups:
        return PAPER_RULE
    return build_controls(groups, text, [(token.start, token.end) for token in tokens], [token.id for token in tokens])


def _shift_span(span: TextSpan, request: ChatRequest) -> TextSpan:
    """Convert a span of one part into a span of its message's joined parts."""
    *earlier, part = request.messages[span.message].content[: (span.part or 0) + 1]
    offset = sum(len(other.heading + other.text + _PART_SEPARATOR) for other in earlier) + len(part.heading)
    return TextSpan(span.message, None, span.start + offset, span.end + offset)


def _replace_surrogates(text: str) -> str:
    """JSON can carry half of a surrogate pair, as when a chunker splits an emoji. A tokenizer cannot."""
    return _SURROGATE.sub("\ufffd", text)


def _map_text(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [_map_text(item, transform) for item in value]
    if isinstance(value, dict):
        return {transform(key): _map_text(item, transform) for key, item in value.items()}
    return value
