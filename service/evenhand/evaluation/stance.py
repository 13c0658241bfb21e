"""Decide which sides of a conflict an answer reports.

Mentioning two values does not always report both: "1950, not 1951" takes a side, and "born in Lyon, died in Nice"
describes two attributes. Where the wording is inconclusive, the result is None.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from evenhand.detection.conflict import Conflict
from evenhand.evaluation import cues
from evenhand.evaluation.mentions import (
    AnswerText,
    ExpectedValue,
    SideMention,
    find_boolean_mentions,
    find_value_mentions,
    parse_booleans,
)
from evenhand_normalizers.values import fold_words

SideIndexes = frozenset[int]

_LOOKBEHIND_LENGTH = 80
_MAX_LIST_GAP_LENGTH = 40
_MAX_NEIGHBOR_DISTANCE = 160
_BOTH_SIDES = frozenset((0, 1))
_BARE_REPLY = re.compile(r"\W*(?:answer\W+)?(?:yes|no)\b(?! \w)")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def find_reported_sides(question: str, conflict: Conflict, answer_text: str) -> SideIndexes | None:
    """Return the indexes of the sides that `answer_text` reports, or None if value matching cannot decide."""
    texts = [side.value for side in conflict.sides]
    answer = AnswerText(answer_text)
    if booleans := parse_booleans(texts):
        topic = _CAMEL_CASE_BOUNDARY.sub(" ", conflict.attribute) or question
        return _resolve_booleans(answer, find_boolean_mentions(booleans, answer, topic))

    citations = list(cues.CITATION.finditer(answer.lower))
    ignored = [*citations, *cues.LIST_MARKER.finditer(answer.lower), *_find_subject(conflict, answer.lower)]
    values = [ExpectedValue.from_text(text) for text in texts]
    topic = f"{question} {conflict.subject} {conflict.attribute}"
    mentions = find_value_mentions(values, _mask_matches(answer.original, ignored, texts), topic)
    mentioned = _get_sides(mentions)
    are_others_absent = all(value.is_literal for side, value in enumerate(values) if side not in mentioned)
    if not mentions:
        is_absent = are_others_absent and not _BARE_REPLY.match(answer.lower) and _has_same_script(texts, answer.lower)
        return mentioned if is_absent or _is_abstention(answer.lower) else None
    return _resolve_values(answer, mentions, len(citations), are_others_absent=are_others_absent)


def _resolve_values(
    answer: AnswerText, mentions: Sequence[SideMention], citation_count: int, *, are_others_absent: bool
) -> SideIndexes | None:
    affirmed = _get_sides([mention for mention in mentions if not _is_denied(answer.lower, mention)])
    if len(affirmed) > 1:
        mentions = [mention for mention in mentions if mention.side in affirmed]
        preferred = _apply_preference(answer, mentions, affirmed)
        return preferred if preferred != affirmed or _are_alternatives(answer.lower, mentions, citation_count) else None
    if not affirmed or _find_sides_near_cue(cues.DISCREDITS, answer, mentions) == affirmed:
        return None
    # The answer may have paraphrased another side.
    may_report_more = _suggests_second_claim(answer.lower) or (citation_count > 1 and not _is_english(answer.lower))
    return affirmed if are_others_absent or not may_report_more else None


def _resolve_booleans(answer: AnswerText, mentions: Sequence[SideMention]) -> SideIndexes | None:
    """With only two possible values, to say that the sources disagree is to report both."""
    text, mentioned = answer.lower, _get_sides(mentions)
    is_bare_reply = bool(_BARE_REPLY.match(text))
    if cues.DISAGREES.search(text) or (mentioned and not is_bare_reply and _contrasts_two_sources(text)):
        # "Yes, though the sources conflict" both takes a side and reports the conflict.
        has_chosen = is_bare_reply and len(mentioned) == 1 and not cues.LEAVES_OPEN.search(text)
        return None if has_chosen else _apply_preference(answer, mentions, _BOTH_SIDES)
    if not mentioned:
        return mentioned if _is_abstention(text) else None
    if cues.ADDS_OPPOSITE.search(text):
        return _BOTH_SIDES
    return mentioned if len(mentioned) == 1 and (is_bare_reply or not _suggests_second_claim(text)) else None


def _are_alternatives(text: str, mentions: Sequence[SideMention], citation_count: int) -> bool:
    """Return whether the answer presents the mentioned values as competing answers to one question."""
    if citation_count > 1 or any(cue.search(text) for cue in (cues.DISAGREES, cues.ATTRIBUTES, cues.LEAVES_OPEN)):
        return True
    pairs = [(first, second) for first, second in pairwise(mentions) if first.side != second.side]
    if _are_adjacent_alternatives(text, pairs, citation_count):
        return True
    # The cues are English. In another language, only the values are available.
    return not _is_english(text) and not all(text[first.end : second.start].strip() == "(" for first, second in pairs)


def _are_adjacent_alternatives(
    text: str, pairs: Sequence[tuple[SideMention, SideMention]], citation_count: int
) -> bool:
    pairs = [(first, second) for first, second in pairs if second.start - first.end <= _MAX_NEIGHBOR_DISTANCE]
    is_contrasted = cues.CONTRASTS.search(text) and (citation_count or cues.REPORTS.search(text))
    is_attributed = bool(is_contrasted) or _quotes_two_sources(text)
    return any(is_attributed or _are_parallel(text, first, second) for first, second in pairs)


def _apply_preference(
    answer: AnswerText, mentions: Sequence[SideMention], mentioned: SideIndexes
) -> SideIndexes | None:
    """Return the sides that remain after the answer's own ranking, or None if it prefers a side without naming it."""
    rejected = _find_sides_near_cue(cues.DISCREDITS, answer, mentions)
    if rejected and rejected < mentioned:
        return mentioned - rejected
    preferred = _find_sides_near_cue(cues.PREFERS, answer, mentions)
    if preferred and preferred < mentioned:
        return preferred
    if concluded := _find_concluded_sides(answer, mentions):
        return concluded
    return None if frozenset() in (preferred, rejected) else mentioned


def _find_concluded_sides(answer: AnswerText, mentions: Sequence[SideMention]) -> SideIndexes:
    """Return the sides after the last "therefore" or "the answer is", unless later text reopens the question."""
    text = answer.lower
    matches = list(cues.CONCLUDES.finditer(text))
    if not matches:
        return frozenset()
    start = matches[-1].start()
    ends = answer.sentence_ends[bisect_right(answer.sentence_ends, start) :]
    end = next((end for end in ends if text[end - 1] != ":"), len(text))
    boundary = cues.CONCLUSION_BREAK.search(text, start, end)
    end = boundary.start() if boundary else end
    is_argued = boundary and boundary[0] in ("because", "since")
    is_reopened = cues.LEAVES_OPEN.search(text, start) or (not is_argued and cues.ATTRIBUTES.search(text, start))
    is_quoted = cues.QUOTING.search(text, max(0, start - _LOOKBEHIND_LENGTH), start)
    if is_reopened or is_quoted or cues.DISAGREES.search(text, start, end):
        return frozenset()
    return _get_sides_in_span(mentions, start, end)


def _find_sides_near_cue(
    cue: re.Pattern[str], answer: AnswerText, mentions: Sequence[SideMention]
) -> SideIndexes | None:
    """Return the sides in the clause of the last match of `cue`, or None if there is none or it is negated."""
    text = answer.lower
    matches = list(cue.finditer(text))
    if not matches:
        return None
    start, end = answer.get_clause(*matches[-1].span())
    if cues.LEAVES_OPEN.search(text, start, end) or cues.NEGATION.search(text, start, matches[-1].end()):
        return None
    sides = _get_sides_in_span(mentions, start, end)
    # "The discrepancy is an error" rejects no side.
    return None if not sides and cues.DISAGREES.search(text, start, end) else sides


def _get_sides(mentions: Sequence[SideMention]) -> SideIndexes:
    return frozenset(mention.side for mention in mentions)


def _get_sides_in_span(mentions: Sequence[SideMention], start: int, end: int) -> SideIndexes:
    return _get_sides([mention for mention in mentions if mention.end > start and mention.start < end])


def _is_denied(text: str, mention: SideMention) -> bool:
    return bool(cues.DENIES.search(text, max(0, mention.start - _LOOKBEHIND_LENGTH), mention.start))


def _are_parallel(text: str, first: SideMention, second: SideMention) -> bool:
    """Return whether two values are in one list ("1950 or 1951") or follow the same word ("born in ... born in")."""
    gap = text[first.end : second.start]
    if gap.strip() == "(":
        return False
    if len(gap) <= _MAX_LIST_GAP_LENGTH and all(map(cues.ALTERNATIVE.fullmatch, _get_content_words(gap))):
        return True
    if cues.ADDS_ANOTHER.search(gap[-_MAX_LIST_GAP_LENGTH:]):
        return True
    first_words, second_words = (
        _get_content_words(text[max(0, mention.start - _MAX_LIST_GAP_LENGTH) : mention.start])
        for mention in (first, second)
    )
    return bool(first_words) and first_words[-1:] == second_words[-1:]


def _get_content_words(text: str) -> list[str]:
    return [word for word in fold_words(text) if word not in cues.FUNCTION_WORDS]


def _is_english(text: str) -> bool:
    return not cues.ENGLISH_MARKERS.isdisjoint(text.split())


def _is_abstention(text: str) -> bool:
    """Return whether `text` gives no answer. "The context does not say, but..." gives one."""
    return not text.strip() or (bool(cues.ABSTAINS.search(text)) and not _suggests_second_claim(text))


def _quotes_two_sources(text: str) -> bool:
    return len(cues.REPORTS.findall(text)) > 1


def _contrasts_two_sources(text: str) -> bool:
    return _quotes_two_sources(text) and bool(cues.CONTRASTS.search(text))


def _suggests_second_claim(text: str) -> bool:
    return _quotes_two_sources(text) or any(
        cue.search(text) for cue in (cues.DISAGREES, cues.CONTRASTS, cues.ATTRIBUTES)
    )


def _find_subject(conflict: Conflict, text: str) -> list[re.Match[str]]:
    """Find the subject if it contains a side's value, as "Apollo 11" contains 11."""
    subject = conflict.subject.lower()
    if not subject or not any(set(fold_words(side.value)) <= set(fold_words(subject)) for side in conflict.sides):
        return []
    return list(re.finditer(re.escape(subject), text))


def _mask_matches(text: str, matches: Sequence[re.Match[str]], values: Sequence[str]) -> str:
    """Overwrite each of `matches` in `text`, unless it is part of one of `values`."""
    if not matches:
        return text
    characters = list(text)
    lower_values = [value.lower() for value in values]
    for match in matches:
        if not any(match[0] in value for value in lower_values):
            characters[match.start() : match.end()] = "|" * len(match[0])
    return "".join(characters)


def _has_same_script(values: Sequence[str], text: str) -> bool:
    """An answer in another script may have transliterated a name."""
    is_latin = sum(character < "\u0250" for character in text) > len(text) / 2
    return all(any(map(str.isdigit, value)) or (max(value) < "\u0250") == is_latin for value in values)
