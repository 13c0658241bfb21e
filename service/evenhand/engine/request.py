"""Validates a chat request for the embedded engine. An error names each unsupported parameter."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from evenhand.errors import BadRequest
from evenhand.protocol.conversation import DOCUMENT_KEY

_IGNORED_PARAMETERS = {
    "model",
    "user",
    "metadata",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "parallel_tool_calls",
}
"""Parameters that cannot change the answer here."""
_NO_OP_VALUES: dict[str, tuple[Any, ...]] = {
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "documents": ([],),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "echo": (False,),
    "best_of": (1,),
    "verbosity": ("medium",),
}
"""Unsupported parameters, with the values at which they have no effect."""
_HINTS = {"tools": ' It calls no tools: send `"tool_choice": "none"` to have it answer from the messages.'}


def _convert_to_parts(content: Any) -> Any:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [] if content is None else content


def _convert_to_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


class _RequestModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class DocumentInfo(_RequestModel):
    title: str = ""
    source: str = ""


class RequestTextPart(_RequestModel):
    type: Literal["text"]
    text: str
    document: DocumentInfo = Field(DocumentInfo(), validation_alias=DOCUMENT_KEY)

    @property
    def heading(self) -> str:
        """The lines that precede the text of a document block in the prompt."""
        return "".join(f"{line}\n" for line in (self.document.title, self.document.source) if line)


class RequestFunctionCall(_RequestModel):
    name: str
    arguments: str = "{}"


class ToolCall(_RequestModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: RequestFunctionCall


class ChatMessage(_RequestModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[RequestTextPart], BeforeValidator(_convert_to_parts)] = []
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class StreamOptions(_RequestModel, extra="forbid"):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class TemplateOptions(_RequestModel, extra="forbid"):
    enable_thinking: bool | None = None


class ChatRequest(_RequestModel):
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    n: PositiveInt = 1
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=1000)]], BeforeValidator(_convert_to_list)] = Field(
        [], max_length=32
    )
    seed: int | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    min_p: float = Field(0.0, ge=0, le=1)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    logit_bias: dict[NonNegativeInt, Annotated[float, Field(ge=-100, le=100)]] = {}
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    cache_salt: str = ""
    reasoning_effort: str = "none"
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    @property
    def enable_thinking(self) -> bool:
        """False unless the request asks for thinking."""
        explicit_value = self.chat_template_kwargs.enable_thinking
        return self.reasoning_effort != "none" if explicit_value is None else explicit_value


def parse_chat_request(body: Mapping[str, Any], generation_config: Any, vocabulary_size: int) -> ChatRequest:
    parameters = {name: value for name, value in body.items() if value is not None}
    _reject_unsupported(parameters)
    try:
        request = ChatRequest.model_validate(_get_sampling_defaults(parameters, generation_config) | parameters)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        param = ".".join(map(str, problem["loc"]))[:100]
        if problem["type"] == "extra_forbidden":
            raise build_unsupported_error(param) from None
        raise BadRequest(f"The embedded engine cannot use `{param}`: {problem['msg']}.", param=param) from None
    if request.top_logprobs and not request.logprobs:
        raise BadRequest("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
    if any(token >= vocabulary_size for token in request.logit_bias):
        raise BadRequest(f"`logit_bias` has a token id of {vocabulary_size} or more.", param="logit_bias")
    if request.continue_final_message and (len(request.messages) < 2 or request.messages[-1].role != "assistant"):
        message = "`continue_final_message` requires a final assistant message after at least one other."
        raise BadRequest(message, param="continue_final_message")
    if not (request.add_generation_prompt or request.continue_final_message):
        raise build_unsupported_error("add_generation_prompt")
    return request


def _reject_unsupported(parameters: Mapping[str, Any]) -> None:
    for name, value in parameters.items():
        if name in ChatRequest.model_fields or name in _IGNORED_PARAMETERS or value in _NO_OP_VALUES.get(name, ()):
            continue
        if name != "tools" or parameters.get("tool_choice") != "none":
            raise build_unsupported_error(name[:100])


def build_unsupported_error(param: str) -> BadRequest:
    message = f"The embedded engine does not support `{param}`.{_HINTS.get(param, '')}"
    return BadRequest(message, param=param, code="unsupported_parameter")


def _get_sampling_defaults(parameters: Mapping[str, Any], config: Any) -> dict[str, Any]:
    """Return the model's sampling settings. Without `do_sample`: greedy, unless the request implies sampling."""
    names = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    defaults = {name: value for name in names if (value := getattr(config, name, None)) is not None}
    implies_sampling = parameters.get("n", 1) != 1 or not parameters.keys().isdisjoint(
        {"seed", "top_p", "top_k", "min_p"}
    )
    return defaults if config.do_sample or implies_sampling else defaults | {"temperature": 0.0}
