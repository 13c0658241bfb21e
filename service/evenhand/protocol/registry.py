"""The supported protocols, by route."""

from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.completions import ChatCompletionsProtocol, CompletionsProtocol
from evenhand.protocol.messages import MessagesProtocol
from evenhand.protocol.responses import ResponsesProtocol

CHAT_COMPLETIONS = ChatCompletionsProtocol()
RESPONSES = ResponsesProtocol()
MESSAGES = MessagesProtocol()
COMPLETIONS = CompletionsProtocol()
PROTOCOLS: dict[str, ApiProtocol] = {
    protocol.path: protocol for protocol in (CHAT_COMPLETIONS, RESPONSES, MESSAGES, COMPLETIONS)
}


def get_protocol(path: str) -> ApiProtocol:
    """Return the protocol of a route below `/v1/`. Raise `KeyError` for any other route."""
    return PROTOCOLS[path]
