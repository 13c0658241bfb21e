"""Maps character spans of a request's messages to token spans of the rendered prompt."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby, islice, starmap
from operator import itemgetter
from typing import Any, NamedTuple

from evenhand.attention.groups import RebalancingControls, TokenGroup, build_release_sequences
from evenhand.protocol.spans import AttentionGroup
from evenhand.protocol.texts import get_part_index, iter_texts

Messages = Sequence[Mapping[str, Any]]
Offsets = Sequence[Sequence[int]]
"""Each token's first character in the prompt, and the one after its last."""

# Templates write a message as it is or, mostly for tool results, as a JSON string.
_ENCODINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
)
_MAX_OCCURRENCE_COUNT = 8


class TextLocation(NamedTuple):
    """The location of one text in the prompt. Templates may trim a text, so its outer whitespace is excluded."""

    text: str
    trimmed_length: int
    start: int
    encode_text: Callable[[str], str]

    def get_offset(self, index: int) -> int:
        """Return the prompt offset of the character at `index` of the untrimmed text."""
        return self.start + len(self.encode_text(self.text[: max(index - self.trimmed_length, 0)]))

    @property
    def end(self) -> int:
        return self.start + len(self.encode_text(self.text))


def map_token_groups(
    messages: Messages, groups: Sequence[AttentionGroup], prompt: str, offsets: Offsets
) -> tuple[TokenGroup, ...]:
    """Return the tokens of each group, in order, or () if the template dropped or altered any of their text.

    A token belongs to a span if their characters overlap. One that overlaps two groups goes to the earlier span.
    """
    locations = locate_texts(messages, prompt)
    ranges = []
    for group_index, group in enumerate(groups):
        for span in group.spans:
            location = locations.get((span.message, span.part))
            if location is None:
                return ()
            ranges.append((location.get_offset(span.start), location.get_offset(span.end), group_index))

    owners = _assign_tokens(sorted(ranges), offsets)
    spans: list[list[tuple[int, int]]] = [[] for _ in groups]
    start = 0
    for owner, run in groupby(owners):
        end = start + len(list(run))
        if owner is not None:
            spans[owner].append((start, end))
        start = end
    if not all(spans):
        return ()
    return tuple(TokenGroup(tuple(found), group.weight) for found, group in zip(spans, groups, strict=True))


def build_controls(
    groups: Sequence[AttentionGroup], prompt: str, offsets: Offsets, token_ids: Sequence[int]
) -> RebalancingControls:
    """Release the weights inside each group's value, so that the answer does not splice two values into a third.

    A value's tokens are taken from its occurrences in `prompt`, which the model copies from.
    """
    spellings_by_group = []
    for group in groups:
        matches = islice(re.finditer(re.escape(group.value), prompt), _MAX_OCCURRENCE_COUNT) if group.value else ()
        spellings_by_group.append([token_ids[_find_token_range(offsets, *match.span())] for match in matches])
    return RebalancingControls(release_sequences=build_release_sequences(spellings_by_group))


def _find_token_range(offsets: Offsets, start: int, end: int) -> slice:
    return slice(bisect_right(offsets, start, key=itemgetter(1)), bisect_left(offsets, end, key=itemgetter(0)))


def locate_texts(messages: Messages, prompt: str) -> dict[tuple[int, int | None], TextLocation]:
    """Return the location of each text in `prompt`, by message and part index.

    Each whole text is searched for after the previous one, which disambiguates a passage that occurs twice.
    """
    locations = {}
    cursor = 0
    for path, original in chain.from_iterable(starmap(iter_texts, enumerate(messages))):
        text = original.strip()
        trimmed_length = len(original) - len(original.lstrip())
        if text and (found := _find_text(text, prompt, cursor)):
            locations[int(path[1]), get_part_index(path)] = location = TextLocation(text, trimmed_length, *found)
            cursor = location.end
    return locations


def _find_text(text: str, prompt: str, cursor: int) -> tuple[int, Callable[[str], str]] | None:
    nearest: tuple[int, Callable[[str], str]] | None = None
    for encode_text in _ENCODINGS:
        encoded = encode_text(text)
        start = prompt.find(encoded, cursor, nearest[0] - 1 + len(encoded) if nearest else None)
        if start >= 0:
            nearest = start, encode_text
    if nearest:
        return nearest
    # Some templates move the system message. Out of order, only a text that occurs once is certain.
    for encode_text in _ENCODINGS:
        if prompt.count(encode_text(text)) == 1:
            return prompt.find(encode_text(text)), encode_text
    return None


def _assign_tokens(ranges: Sequence[tuple[int, int, int]], offsets: Offsets) -> list[int | None]:
    # A token that the tokenizer adds by itself has the offsets (0, 0), and a lone space may be trimmed to nothing.
    tokens = [index for index, (start, end) in enumerate(offsets) if end > 0 or start > 0]
    starts = [offsets[index][0] for index in tokens]
    ends = [offsets[index][1] for index in tokens]
    owners: list[int | None] = [None] * len(offsets)
    for start, end, group_index in ranges:
        if start == end:
            continue
        for index in tokens[bisect_right(ends, start) : bisect_left(starts, end)]:
            if owners[index] is None:
                owners[index] = group_index
    return owners
