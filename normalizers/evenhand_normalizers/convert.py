"""Convert prose to a structure with a language model, and discard the result unless the prose supports it."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import pairwise

from evenhand_normalizers.records import Record, Target
from evenhand_normalizers.rewriting import write
from evenhand_normalizers.scanner import MAX_CHARACTERS, read
from evenhand_normalizers.text import find_word_spans, split_sentences
from evenhand_normalizers.writers import render

Ask = Callable[[str], Awaitable[str]]
Converter = Callable[[str, Target], Awaitable[str | None]]

# Small models copy placeholders, so the format is shown by an example. Its values fail the check if they are copied.
_EXAMPLE = "Quarn Mill was built in 1764 and has five sails."
_EXAMPLE_OUTPUTS = {
    "table": (
        "a MediaWiki table",
        '{| class="wikitable"\n|+ Quarn Mill\n! Attribute !! Value\n|-\n| built || 1764\n|-\n| sails || five\n|}',
    ),
    "infobox": ("a MediaWiki infobox", "{{Infobox\n| name = Quarn Mill\n| built = 1764\n| sails = five\n}}"),
    "kg": ("(subject, predicate, object) triples", "(Quarn Mill, built, 1764)\n(Quarn Mill, sails, five)"),
}
_FENCE = re.compile(r"^ *```.*$", re.MULTILINE)
_NUMBER_PREFIX = re.compile(r"(?:(?<![\w.])[-−])?[$€£¥<>≤≥~]?$")
_LIST_SEPARATOR = re.compile(r"[,;] | and ")
_STOP_WORDS = frozenset({"a", "an", "the", "of", "and", "in", "at", "on", "s"})
_NEGATIONS = frozenset({"not", "no", "never", "none", "neither", "nor", "without", "cannot", "t"})


async def convert(
    text: str, to: Target, ask: Ask, *, entries: int | None = None, claim: str | None = None
) -> str | None:
    """Return `text` in the format `to`, or None if the model's reply fails a check.

    `ask` sends one prompt to a model and returns its reply. `entries` requires exactly that many facts, and `claim`
    is a fact that must be among them. With neither, the result replaces the passage, so it must also keep every
    number, name and negation.
    """
    if entries is not None and entries < 1:
        raise ValueError(f"entries must be at least 1, not {entries}")
    if to == "text":
        return write(read(text))
    records = _parse_reply(await ask(_build_prompt(text, to, entries, claim)))
    if not records or not _is_supported(records, f"{text}\n{claim or ''}"):
        return None
    if entries is not None:
        records = _truncate_records(records, entries)
        if sum(len(record.fields) for record in records) != entries:
            return None
    # Only the checked records are rendered, without the model's remarks and captions.
    result = render(records, to)
    return result if _covers_text(result, claim or (text if entries is None else "")) else None


def _build_prompt(text: str, to: Target, entries: int | None, claim: str | None) -> str:
    format_name, example_output = _EXAMPLE_OUTPUTS[to]
    rules = [
        "Copy each value from the passage exactly. Add nothing that the passage does not say.",
        f"Give exactly {entries} facts." if entries else "Give every fact.",
        *([f"Put this fact first: {claim}"] if claim else []),
        "Reply with the result alone.",
    ]
    task = f'Rewrite the passage as {format_name}, one fact a line. For example, "{_EXAMPLE}" becomes:'
    return "\n".join([f"Passage:\n{text}\n", f"{task}\n{example_output}\n", *rules])


def _parse_reply(reply: str) -> list[Record]:
    if len(reply) > MAX_CHARACTERS:
        return []
    blocks = [block for block in read(_FENCE.sub("", reply)).blocks if block.format != "text"]
    records = [record for block in blocks for record in block.records if record.fields]
    return [] if any(block.skip_reason for block in blocks) else records


def _split_signed_words(text: str) -> list[str]:
    """Return the words of `text`, with each number's sign, currency or comparison, and its percent sign."""
    text = unicodedata.normalize("NFKC", text)
    words = []
    for start, end in find_word_spans(text):
        if text[start].isdigit() and (prefix := _NUMBER_PREFIX.search(text, max(start - 2, 0), start)):
            words.append(prefix[0] + text[start:end] + "%" * text.startswith("%", end))
        else:
            words.append(text[start:end])
    return words


def _get_keywords(text: str) -> set[str]:
    words = set(_split_signed_words(text.casefold()))
    return words - _STOP_WORDS or words


def _get_numbers(text: str) -> set[str]:
    return {word for word in _split_signed_words(text) if word.rstrip("%")[-1].isdigit()}


def _is_supported(records: Sequence[Record], source: str) -> bool:
    """Return whether `source` states each value, and does not give it to another of the labels or subjects."""
    sentences = [_split_signed_words(source[start:end].casefold()) for start, end in split_sentences(source)]
    vocabularies = list(map(set, sentences))
    bigrams = {pair for sentence in sentences for pair in pairwise(sentence)}
    subjects = {record.subject for record in records} - {""}
    labels = {label for record in records for label, _ in record.fields}
    if not _get_numbers(" ".join([*labels, *(record.key for record in records)])) <= _get_numbers(source):
        return False
    if not all(map(partial(_find_sentences, vocabularies=vocabularies, bigrams=bigrams), subjects)):
        return False
    subject_words, label_words = _index_keywords(subjects, vocabularies), _index_keywords(labels, vocabularies)
    return all(
        any(
            _can_attribute(record.subject, subject_words, sentence) and _can_attribute(label, label_words, sentence)
            for sentence in _find_sentences(item, vocabularies, bigrams)
        )
        for record in records
        for label, value in record.fields
        for item in _LIST_SEPARATOR.split(value)
    )


def _index_keywords(names: set[str], vocabularies: list[set[str]]) -> dict[str, set[str]]:
    """A name that the passage does not contain is the model's own wording, and cannot be checked."""
    source_words = set().union(*vocabularies)
    return {name: keywords for name in names if (keywords := _get_keywords(name)) and keywords <= source_words}


def _find_sentences(phrase: str, vocabularies: list[set[str]], bigrams: set[tuple[str, str]]) -> list[set[str]]:
    """Return the sentences with all of the phrase's words. A name or a quantity must also keep its word order."""
    for left, right in pairwise(_split_signed_words(phrase)):
        is_name = left.istitle() and right.istitle() and left.casefold() not in _STOP_WORDS
        if (is_name or (left[-1].isdigit() and right.islower())) and (left.casefold(), right.casefold()) not in bigrams:
            return []
    keywords = _get_keywords(phrase)
    return [vocabulary for vocabulary in vocabularies if keywords <= vocabulary]


def _can_attribute(name: str, keywords_by_name: dict[str, set[str]], sentence: set[str]) -> bool:
    """Return False if the passage uses `name` elsewhere, while `sentence` mentions only another such name."""
    if name not in keywords_by_name or not keywords_by_name[name].isdisjoint(sentence):
        return True
    return not any(keywords <= sentence for keywords in keywords_by_name.values())


def _covers_text(result: str, required: str) -> bool:
    """Return whether `result` has the numbers, names and a negation of `required`."""
    result_words = set(_split_signed_words(result.casefold()))
    sentences = [_split_signed_words(required[start:end]) for start, end in split_sentences(required)]
    names = {word.casefold() for words in sentences for word in words[1:] if word[0].isupper() and len(word) > 1}
    is_negated = not _NEGATIONS.isdisjoint(_split_signed_words(required.casefold()))
    loses_negation = is_negated and _NEGATIONS.isdisjoint(result_words)
    return (names - _STOP_WORDS) | _get_numbers(required) <= result_words and not loses_negation


def _truncate_records(records: list[Record], field_count: int) -> list[Record]:
    truncated = []
    for record in records:
        if fields := record.fields[:field_count]:
            truncated.append(record._replace(fields=fields))
            field_count -= len(fields)
    return truncated
