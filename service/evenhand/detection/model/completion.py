"""Reads fields, and the probabilities of their labels, from a chat completion."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evenhand.errors import UpstreamError

_REASONING = re.compile(r"^.*</think>\s*", re.DOTALL)
_UNLISTED_PROBABILITY = 1e-4
_UNCHOSEN_PROBABILITY = 0.05
"""Stands in for the probability of each label that the model did not write, where a server gives no logprobs."""


class CompletionFormatError(UpstreamError):
    """The model did not answer in the prompt's format, so the request was not checked."""


class FieldCompletion(NamedTuple):
    """A completion made of `Name: value` lines."""

    text: str
    logprobs: Sequence[Mapping[str, Any]] = ()
    is_truncated: bool = False

    @classmethod
    def from_response(cls, response: Mapping[str, Any]) -> "FieldCompletion":
        try:
            choice = response["choices"][0]
            text, logprobs = choice["message"].get("content"), (choice.get("logprobs") or {}).get("content")
        except (LookupError, TypeError, AttributeError):
            raise UpstreamError("The backend's response has no `choices[0].message`.") from None
        return cls(_REASONING.sub("", text or ""), logprobs or (), choice.get("finish_reason") == "length")

    def get_field(self, name: str) -> str:
        match = _find_field(name, self.text)
        return match[1].strip(" *\r") if match else ""

    def get_probabilities(self, name: str, labels: Sequence[str]) -> dict[str, float] | None:
        """The distribution over `labels` at the field `name`. None if the model wrote no such field or label."""
        written = self.get_field(name).casefold()
        chosen = next((label for label in labels if re.match(rf"{label}\b", written)), None)
        if chosen is None:
            return None
        weights = dict.fromkeys(labels, _UNLISTED_PROBABILITY)
        for alternative in self._get_alternatives(name):
            token = alternative["token"].strip().casefold()
            for label in labels:
                if token and label.startswith(token):
                    weights[label] += math.exp(alternative["logprob"])
        if weights[chosen] == _UNLISTED_PROBABILITY:
            weights = {label: 1.0 if label == chosen else _UNCHOSEN_PROBABILITY for label in labels}
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}

    def _get_alternatives(self, name: str) -> Sequence[Mapping[str, Any]]:
        """The top logprobs of the token that holds the first character of the field's value."""
        match = _find_field(name, "".join(entry["token"] for entry in self.logprobs))
        offset = 0
        for entry in self.logprobs:
            offset += len(entry["token"])
            if match and offset > match.start(1):
                return entry.get("top_logprobs") or ()
        return ()


def _find_field(name: str, text: str) -> re.Match[str] | None:
    return re.search(rf"^[ *]*{name}:[ *]*(.*)", text, re.MULTILINE)
