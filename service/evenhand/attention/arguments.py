"""One request's rebalancing, and its wire format between the proxy and the vLLM plugin. Imports no torch."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from evenhand.attention.groups import PAPER_RULE, RebalancingControls, TokenGroup, is_valid_index

KEY = "evenhand"
"""The key in `vllm_xargs`. Values there cannot nest, so the argument is a JSON string."""
VERSION = 2
"""The version of the argument's format and of the plugin's routes."""
MAX_SPANS = 256
MAX_WEIGHT = 1e12
_MAX_ARGUMENT_LENGTH = 32768

# The plugin's routes, below /v1/, where vLLM's --api-key guards them.
STATUS_PATH = "evenhand/status"
RENDER_PATH = "evenhand/render"


@dataclass(frozen=True, eq=False)
class Rebalancing:
    """Groups that apply to the queries at position `start` and later.

    Construction raises ValueError for invalid spans, so the kernel never reads outside a request's own keys.
    """

    groups: tuple[TokenGroup, ...]
    start: int
    prompt_hash: str = ""
    """The `hash_token_ids` of the prompt that the spans refer to."""
    controls: RebalancingControls = PAPER_RULE

    def __post_init__(self) -> None:
        _validate_spans([span for group in self.groups for span in group.spans], self.start)
        if not all(group.spans for group in self.groups):
            raise ValueError("a group is empty")
        if not all(1 / MAX_WEIGHT <= group.weight <= MAX_WEIGHT for group in self.groups):
            raise ValueError(f"weights must be between {1 / MAX_WEIGHT:g} and {MAX_WEIGHT:g}")

    def check_prompt(self, token_ids: Sequence[int]) -> None:
        """Raise ValueError unless the spans and `start` were computed for these prompt tokens."""
        if self.prompt_hash != hash_token_ids(token_ids):
            raise ValueError("the spans were counted in another prompt")
        # The canary starts one token late, so that only decode steps can make it pass.
        if self.start not in (len(token_ids) - 1, len(token_ids)):
            raise ValueError("rebalancing must start at the last prompt token or the one after it")

    def encode(self) -> str:
        """Serialize to the value of `vllm_xargs[KEY]`."""
        fields = {
            "version": VERSION,
            "groups": [[group.spans, group.weight] for group in self.groups],
            "start": self.start,
            "prompt": self.prompt_hash,
            "strength": self.controls.strength,
            "depth_range": self.controls.depth_range,
            "release_sequences": self.controls.release_sequences,
        }
        return json.dumps(fields, separators=(",", ":"))


def _validate_spans(spans: Sequence[tuple[int, int]], start_position: int) -> None:
    if len(spans) > MAX_SPANS:
        raise ValueError(f"there are more than {MAX_SPANS} spans")
    if not all(map(is_valid_index, [start_position, *(edge for span in spans for edge in span)])):
        raise ValueError("positions must be non-negative integers")
    if any(start >= end for start, end in spans):
        raise ValueError("a span is empty")
    if any(end > start_position + 1 for _, end in spans):
        raise ValueError("a span ends after the prompt")
    if any(earlier[1] > later[0] for earlier, later in pairwise(sorted(spans))):
        raise ValueError("spans overlap")


def decode_rebalancing(argument: object) -> Rebalancing:
    """Parse the result of `Rebalancing.encode`. Raises ValueError for anything else."""
    if not isinstance(argument, str) or len(argument) > _MAX_ARGUMENT_LENGTH:
        raise ValueError(f"it must be a JSON string of at most {_MAX_ARGUMENT_LENGTH} characters")
    return _parse_argument(argument)


@lru_cache(maxsize=1024)
def _parse_argument(argument: str) -> Rebalancing:
    try:
        fields = json.loads(argument)
        if fields["version"] != VERSION:
            raise ValueError(f"this plugin reads version {VERSION}")
        groups = [TokenGroup(tuple((start, end) for start, end in spans), weight) for spans, weight in fields["groups"]]
        controls = RebalancingControls(
            fields.get("strength", PAPER_RULE.strength),
            tuple(fields.get("depth_range", PAPER_RULE.depth_range)),
            tuple(map(tuple, fields.get("release_sequences", ()))),
        )
        return Rebalancing(tuple(groups), fields["start"], fields["prompt"], controls)
    except (KeyError, TypeError, RecursionError):
        raise ValueError("it must hold version, groups, start and prompt, each of the right type") from None


def hash_token_ids(token_ids: Sequence[int]) -> str:
    return hashlib.sha256(json.dumps(list(token_ids)).encode()).hexdigest()[:32]


def carries_plugin_arguments(body: Mapping[str, Any]) -> bool:
    """Return whether a client's request body addresses the plugin directly, which only the proxy may do."""
    arguments = body.get("vllm_xargs")
    return isinstance(arguments, dict) and any(key.startswith(KEY) for key in arguments)
