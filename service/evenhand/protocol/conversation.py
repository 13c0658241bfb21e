"""The chat-shaped view of a request body, which is all that the pipeline sees of any protocol."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from evenhand.protocol.serialization import JsonObject
from evenhand.protocol.texts import BodyPath, TextEdit, apply_edits

UncheckedReason = Literal["hidden_evidence", "batched_prompts"]

DOCUMENT_KEY = "evenhand_document"
"""On a text part of the view: the whole text is one retrieved document. Holds `title`, `source` and `is_immutable`."""


@dataclass(frozen=True, slots=True)
class Conversation:
    body: Mapping[str, Any]
    """The client's body."""
    view: Mapping[str, Any]
    """A Chat Completions body. Editing the texts of `body` never changes the message and part indexes of its view."""
    body_paths: Mapping[BodyPath, BodyPath] = field(default_factory=dict)
    """The path in `body` of each text of `view`. A path that is absent is the same in both."""
    unchecked_reason: UncheckedReason | None = None
    """Set if the model may read evidence that `view` lacks."""

    def get_body_path(self, view_path: BodyPath) -> BodyPath:
        return self.body_paths.get(view_path, view_path)

    def apply_edits(self, edits: Iterable[TextEdit]) -> Mapping[str, Any]:
        """Apply edits of the view to the body. If they change nothing, return `body` itself."""
        return apply_edits(self.body, (edit._replace(path=self.get_body_path(edit.path)) for edit in edits))[0]


class ConversationBuilder:
    """Builds a view message by message, and records where each text came from."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        self.unchecked_reason: UncheckedReason | None = None
        self._body = body
        self._messages: list[JsonObject] = []
        self._body_paths: dict[BodyPath, BodyPath] = {}

    @property
    def last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    def start_message(self, role: str, **fields: Any) -> None:
        self._messages.append({"role": role, "content": [], **fields})

    def set_text(self, text: str, body_path: BodyPath) -> None:
        """Give the last message string content."""
        self._messages[-1]["content"] = text
        self._body_paths["messages", len(self._messages) - 1, "content"] = body_path

    def add_text_part(self, text: object, body_path: BodyPath, **fields: Any) -> None:
        if isinstance(text, str):
            parts = self._messages[-1]["content"]
            self._body_paths["messages", len(self._messages) - 1, "content", len(parts), "text"] = body_path
            parts.append({"type": "text", "text": text, **fields})

    def add_document_part(
        self, text: object, body_path: BodyPath, *, title: object, source: object = None, is_immutable: bool = False
    ) -> None:
        document = {"title": str(title or ""), "source": str(source or ""), "is_immutable": is_immutable}
        self.add_text_part(text, body_path, **{DOCUMENT_KEY: document})

    def add_media_part(self, part_type: object) -> None:
        self._messages[-1]["content"].append({"type": part_type})

    def add_cache_breakpoint(self, cache_control: object) -> None:
        parts = self._messages[-1]["content"]
        if parts and isinstance(parts, list):
            parts[-1]["cache_control"] = cache_control

    def add_tool_call(self, call_id: object, name: object, arguments: object) -> None:
        if self.last_role != "assistant":
            self.start_message("assistant")
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self._messages[-1].setdefault("tool_calls", []).append(call)

    def build_conversation(self, *consumed_keys: str, **parameters: Any) -> Conversation:
        """The body's other keys pass into the view, and `parameters` that are not None replace them."""
        # Only the chat route gives a top-level `documents` to the model.
        view = {key: value for key, value in self._body.items() if key not in (*consumed_keys, "documents")}
        view |= {key: value for key, value in parameters.items() if value is not None}
        return Conversation(self._body, view | {"messages": self._messages}, self._body_paths, self.unchecked_reason)
