"""Converts generated tokens to text that is safe to stream."""

import re
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

_REPLACEMENT_CHARACTER = "\ufffd"
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_BYTE_BY_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}


class IncrementalDetokenizer:
    """Tokens are decoded after the ones before them, since a leading space can depend on those."""

    def __init__(self, tokenizer: Tokenizer, preceding_ids: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._decoded_ids = list(preceding_ids)
        self._pending_ids: list[int] = []

    def add_token(self, token: int) -> str:
        """Return the new text, which is empty while a character is incomplete."""
        self._pending_ids.append(token)
        text = self.decode_pending()
        if not text or text.endswith(_REPLACEMENT_CHARACTER):
            return ""
        self._decoded_ids, self._pending_ids = self._pending_ids, []
        return text

    def decode_pending(self) -> str:
        decoded_length = len(self._tokenizer.decode(self._decoded_ids))
        return str(self._tokenizer.decode(self._decoded_ids + self._pending_ids)[decoded_length:])


class StopStringFilter:
    """Buffers text that may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._buffer = ""
        self.is_stopped = False

    def add_text(self, text: str, *, is_last: bool = False) -> str:
        text = self._buffer + text
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.is_stopped = True
            return text[: min(starts)]
        split_index = (
            len(text)
            if is_last
            else next(start for start in range(len(text) + 1) if self._may_start_stop(text[start:]))
        )
        self._buffer = text[split_index:]
        return text[:split_index]

    def _may_start_stop(self, tail: str) -> bool:
        return not tail or any(stop.startswith(tail) for stop in self._stops)


def build_logprob_entry(tokenizer: Tokenizer, token: int, logprob: float) -> dict[str, Any]:
    """Return one token in OpenAI's logprobs format."""
    # Decoded alone, a token may lose its leading space. The second of a pair keeps it.
    once, twice = (tokenizer.decode([token] * count, skip_special_tokens=False) for count in (1, 2))
    data = twice[len(once) :].encode()
    if _REPLACEMENT_CHARACTER in once:
        piece = tokenizer.id_to_token(token) or ""
        if byte := _BYTE_TOKEN.fullmatch(piece):
            data = bytes.fromhex(byte[1])
        elif all(character in _BYTE_BY_CHARACTER for character in piece):
            data = bytes(_BYTE_BY_CHARACTER[character] for character in piece)
    return {"token": data.decode(errors="replace"), "logprob": max(logprob, -9999.0), "bytes": list(data)}
