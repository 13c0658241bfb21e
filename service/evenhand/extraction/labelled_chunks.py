"""Extracts the chunks under a run of labels, and decides whether they are retrieved evidence."""

import re
from dataclasses import replace

from evenhand.extraction import annotations, boundaries, cues, layout, metadata, turns
from evenhand.extraction.labels import ChunkLabel, LabelRun
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, join_lines, set_skip_reason, trim_span

_IN_YAML = "it is a part of a YAML list"

_CHUNK_NOUN = re.compile(rf"(?:\w+ ){{0,2}}(?:{cues.CHUNK_NOUN}|{cues.EVIDENCE_NOUN}|id)(?: id)?")
_CHUNK_KEY = re.compile(rf"[\s*]*(?:{cues.CHUNK_NOUN}|article)\**:", re.IGNORECASE)
_END_MARKER = re.compile(
    r"\n[ \t]*(?:\[(?:end|/)[^\]\n]{0,40}\]|\[\w+ \d+ end\]|(?:[-=<]{2,} ?end|(?-i:END)) [^\n]{0,40})[ \t\r]*$",
    re.IGNORECASE | re.MULTILINE,
)
_SEPARATOR = re.compile(r"[-=*_]{3,}|(?:<[bh]r ?/?>)+")
_OPENING_FENCE = re.compile(r'\s*+(```|""")')
_TABLE_HEADER = re.compile(r"\s*[\w \"]{0,40}(?:[|,][\w \"\t]{1,40}){1,30}\r?\n")
_BIBLIOGRAPHY_ENTRY = re.compile(r"[A-Z][\w'-]+, [A-Z]\.|[A-Z]\. ?(?:[A-Z]\. )?[A-Z]\w+(?:,| and| et al)")
_MAX_LOOKAHEAD = 20_000


def names_chunks(run: LabelRun) -> bool:
    """Whether the labels' own words say that they label retrieved chunks."""
    return _CHUNK_NOUN.fullmatch(run.words) is not None


def is_self_evident(text: str, run: LabelRun) -> bool:
    """Whether `run` marks evidence even outside a context block. Ordinary writing also numbers and titles things."""
    first, is_repeated = run.labels[0], len(run.labels) > 1
    if is_repeated and (run.kind == "source" or all(map(_names_source, run.labels))):
        return True
    match run.kind:
        case "counter":
            return names_chunks(run) and _stands_out(text, run)
        case "number":
            is_bracketed = "(" not in text[first.start : first.end][:3]
            return is_bracketed and first.ordinal in (0, 1) and (is_repeated or _precedes_question(text, first))
        case "title":
            return all(_TABLE_HEADER.match(text, label.end) for label in run.labels)
    return run.kind == "header" and _are_chunk_headers(text, run)


def _stands_out(text: str, run: LabelRun) -> bool:
    """A single counter must be bracketed, precede the question or open a message, which some apps send per chunk."""
    first = run.labels[0]
    is_distinct = len(run.labels) > 1 or first.start == 0 or "[" in text[first.start : first.end]
    return not text.startswith("- ", first.start) and (is_distinct or _precedes_question(text, first))


def follows_lead_in(text: str, run: LabelRun) -> bool:
    return boundaries.is_lead_in_line(text[max(run.start - 200, 0) : run.start].rstrip().rpartition("\n")[2])


def _names_source(label: ChunkLabel) -> bool:
    return any(annotations.SOURCE_NAME.fullmatch(value) for _, value in label.fields)


def _are_chunk_headers(text: str, run: LabelRun) -> bool:
    is_tree = text.startswith(("├", "└"), layout.find_line_end(text, run.start, len(text)) + 1)
    return is_tree or (len(run.labels) > 1 and all(_identifies_chunk(text, label) for label in run.labels[:5]))


def delimits_block(run: LabelRun, chunks: list[ChunkSpan]) -> bool:
    """Whether `run` separates the chunks of a context block, and is not a list inside the first of them."""
    if run.kind == "header":
        return len(run.labels) > 1 or any(chunk.id or chunk.title or chunk.source for chunk in chunks)
    if run.kind == "number" or names_chunks(run):
        return True
    if len(run.labels) < 2:
        return run.kind != "item" and run.kind != "counter" and all("\n\n" not in chunk.text for chunk in chunks)
    paragraph_counts = [chunk.text.replace("\r", "").count("\n\n") + 1 for chunk in chunks]
    return run.kind == "source" or len(chunks) < 2 or paragraph_counts[-1] <= 2 * max(paragraph_counts[:-1]) - 1


def extract_region(
    text: str, run: LabelRun, end: int, *, is_closed: bool, has_question: bool = False
) -> EvidenceRegion:
    """Extract the chunks of `run`, which end by `end`. If `is_closed`, the last one reaches `end`."""
    chunks: list[ChunkSpan] = []
    region_end = end
    for index, label in enumerate(run.labels, 1):
        chunk_end = region_end = run.labels[index].start if index < len(run.labels) else end
        if end_marker := _END_MARKER.search(text, label.end, chunk_end):
            chunk_end, region_end = end_marker.span()
        elif index == len(run.labels) and not is_closed:
            chunk_end = region_end = _find_last_end(text, run, chunks, end, has_question)
        if chunk := metadata.extract_chunk(text, label.end, _drop_separator(text, label.end, chunk_end)):
            if _is_one_line(text, run, label, chunk):
                chunk.escape = join_lines
            chunks.append(annotations.set_metadata(chunk, label.fields))
    if run.kind == "header":
        chunks = [part for chunk in chunks for part in _split_graph_edges(text, chunk)]
        if text.startswith("- ", run.start):
            set_skip_reason(chunks, _IN_YAML)
    return EvidenceRegion(run.start, region_end, chunks if _are_passages(run, chunks, is_closed) else [])


def _split_graph_edges(text: str, chunk: ChunkSpan) -> list[ChunkSpan]:
    """Split a chunk that holds a graph's edges and the text that they came from, which may disagree."""
    paragraphs = layout.split_paragraphs(text, chunk.start, chunk.end) if " -> " in chunk.text[:600] else []
    if len(paragraphs) > 2 and text[paragraphs[0][1] - 1] == ":":
        del paragraphs[0]
    if len(paragraphs) < 2 or not layout.GRAPH_EDGE.match(text, *paragraphs[0]):
        return [chunk]
    spans = paragraphs[0], (paragraphs[1][0], chunk.end)
    return [replace(chunk, start=start, end=end, text=text[start:end]) for start, end in spans]


def _are_passages(run: LabelRun, chunks: list[ChunkSpan], is_closed: bool) -> bool:
    may_be_list = not is_closed and run.kind not in ("counter", "title")
    if may_be_list and (2 * len(chunks) <= len(run.labels) or all(_is_list_entry(chunk.text) for chunk in chunks)):
        return False
    return any(chunk.has_words for chunk in chunks)


def _is_one_line(text: str, run: LabelRun, label: ChunkLabel, chunk: ChunkSpan) -> bool:
    return run.kind in ("source", "name", "item") and text.find("\n", label.start, chunk.end) < 0


def _precedes_question(text: str, label: ChunkLabel) -> bool:
    following = turns.find_turn_labels(text, label.end, label.end + _MAX_LOOKAHEAD)
    return bool(following) and following[0].kind == "question"


def _identifies_chunk(text: str, label: ChunkLabel) -> bool:
    """Whether a header names a file or URL, has a key for the body beside its metadata, or is a chunk's noun."""
    end = label.start + _MAX_LOOKAHEAD
    fields, body_start = metadata.parse_header(text, label.start, end)
    if not fields:
        return bool(_CHUNK_KEY.match(text, label.start)) or text.find("\nSource: ", body_start, end) > 0
    has_body_key = text[body_start - 1] != "\n"
    return has_body_key or any(annotations.SOURCE_NAME.fullmatch(value.strip()) for _, value in fields)


def _is_list_entry(text: str) -> bool:
    """Whether `text` is an option of a menu, a line of a log or an item of a bibliography."""
    if "\n" in text or len(text) > 250:
        return False
    is_fragment = len(text) < 30 and not layout.is_sentence(text) and text[0] not in "({|"
    return is_fragment or bool(_BIBLIOGRAPHY_ENTRY.match(text))


def _find_last_end(text: str, run: LabelRun, earlier_chunks: list[ChunkSpan], end: int, has_question: bool) -> int:
    """Find the end of the last chunk, which is assumed to be shaped like `earlier_chunks`."""
    label = run.labels[-1]
    body = metadata.extract_chunk(text, label.end, end)
    body_start = metadata.parse_header(text, label.end, end)[1]
    if (fence := _OPENING_FENCE.match(text, body_start, end)) and (close := text.find(fence[1], fence.end(), end)) > 0:
        return close + len(fence[1])
    # A rule directly below the label underlines it.
    closing = boundaries.find_closing_line(text, trim_span(text, body_start, end)[0], end)
    if closing is not None and turns.find_closing_label(text, label.end, closing) is None:
        return closing
    if earlier_chunks and all(_is_one_line(text, run, *pair) for pair in zip(run.labels, earlier_chunks, strict=False)):
        return layout.find_line_end(text, label.end, end)
    is_uniform = bool(earlier_chunks) or run.kind in ("header", "title")
    is_one_paragraph = is_uniform and all("\n\n" not in chunk.text.replace("\r", "") for chunk in earlier_chunks)
    start = body.start if body else label.end
    end = boundaries.find_section_end(text, run.start, max(text.find("\n", start, end), start), end)
    has_question = has_question and end == len(text)
    return boundaries.find_open_end(text, start, end, has_question=has_question, expects_one_paragraph=is_one_paragraph)


def _drop_separator(text: str, start: int, end: int) -> int:
    end = trim_span(text, start, end)[1]
    last_break = text.rfind("\n", start, end)
    return last_break if last_break >= 0 and _SEPARATOR.fullmatch(text[last_break:end].strip()) else end
