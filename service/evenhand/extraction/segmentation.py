"""Splits a span that is known to be evidence into chunks, at the most explicit boundaries that it has."""

import re
from collections.abc import Iterator

from evenhand.extraction import annotations, fences, labelled_chunks, labels, layout, literals, metadata
from evenhand.extraction.spans import ChunkSpan, Span, collect_bounded, trim_span

_RULE = re.compile(r"[-=*_#]{3,}|\"\"\"")
_DOCUMENT_RULE = re.compile(r"\n\r?\n([-=*_#])\1{2,}+(?:\r?\n\r?\n|\Z)")
_SEPARATOR = re.compile(
    r"[.!?|。](\r?\n(?:-{3,}|={3,}|\*{3,}|_{3,}|#{3,})\r?\n"
    r"|(?<!\|)(?: ?(?:[|;]{2,}|\[[A-Z]{2,9}\]|</?\w{0,9}(?:s|sep|SEP)>) ?| (?:\||[-=*#~/]{3,}) )(?=[^\W\d]))"
)
"""A rule on its own line, or a token between two sentences of one line."""
_BULLETED_SENTENCES = re.compile(
    r"(?P<lead_in>[^\n]{1,200}:\r?\n)?(?:[ \t]*[-*•>] [^\n:]{15}[^\n]*+(?:(?<=[.!?。)\]])|(?<=[.!?。)\]]\r))\n?){2,}+"
)
_ONE_LINE_RECORD = layout.LinePattern(r'[ \t]*+(?:"[^"\n]{1,80}": ?"[^\n]*";|<Record |\{["\'][^\n]*\}[ \t\r]*+$)')
_MAX_TRAILER_LENGTH = 200
_MIN_PROSE_SIZE = 25
_MAX_RUN_COUNT = 4


def split_chunks(text: str, start: int, end: int) -> list[ChunkSpan]:
    start, end = trim_span(text, start, end)
    if start == end:
        return []
    if nodes := literals.scan_values(text, start, end):
        if chunks := literals.extract_passages(text, nodes):
            return chunks
        if len(nodes) == 1:
            return [ChunkSpan(start, end, text[start:end])]
    for region in fences.find_fenced_regions(text, start, end, is_in_block=True):
        if layout.is_lead_in(text, start, region.start) and len(text[region.end : end].strip()) < _MAX_TRAILER_LENGTH:
            return region.chunks
    return _split_labelled(text, start, end) or split_unlabelled(text, start, end)


def split_unlabelled(text: str, start: int, end: int) -> list[ChunkSpan]:
    """Split at separators and blank lines, or at line breaks where there are neither."""
    if chunks := _split_documents(text, start, end):
        return chunks
    cuts = [start, *(offset for span in collect_bounded(_iter_separators(text, start, end)) for offset in span), end]
    paragraphs = [
        span
        for a, b in zip(cuts[::2], cuts[1::2], strict=True)
        for span in layout.split_paragraphs(text, a, b)
        if not _RULE.fullmatch(text, *span)
    ]
    spans = collect_bounded(_group_paragraphs(text, paragraphs))
    return [chunk for span in spans if (chunk := metadata.extract_chunk(text, *span))]


def _split_documents(text: str, start: int, end: int) -> list[ChunkSpan]:
    """Split at rules between blank lines, if each part names its source or the rules are not Markdown's own."""
    rules = collect_bounded(_DOCUMENT_RULE.finditer(text, start, end))
    cuts = [start, *(offset for rule in rules for offset in rule.span()), end] if rules else []
    spans = zip(cuts[::2], cuts[1::2], strict=True)
    chunks = [chunk for span in spans if (chunk := metadata.extract_chunk(text, *span))]
    is_certain = sum(rule[1] in "=#" for rule in rules) > 1 or all(chunk.source for chunk in chunks)
    return chunks if is_certain and len(chunks) > 1 else []


def _iter_separators(text: str, start: int, end: int) -> Iterator[Span]:
    separators = collect_bounded(match.span(1) for match in _SEPARATOR.finditer(text, start, end))
    # A table has more pipes between cells than between sentences.
    has_table = text.count("|", start, end) >= 2 * sum(text.count("|", *span) for span in separators)
    return (span for span in separators if not (has_table and "|" in text[slice(*span)]))


def _split_labelled(text: str, start: int, end: int) -> list[ChunkSpan]:
    for run in labels.find_label_runs(text, start, end)[:_MAX_RUN_COUNT]:
        # A caption and a numbered list make one passage, as in a recipe.
        is_list = run.kind in ("item", "counter") and not labelled_chunks.names_chunks(run)
        has_lead_in = run.start <= start or (not is_list and layout.is_lead_in(text, start, run.start))
        if has_lead_in or (run.kind == "header" and len(run.labels) > 1):
            chunks = labelled_chunks.extract_region(text, run, end, is_closed=True).chunks
            if labelled_chunks.delimits_block(run, chunks):
                return chunks if has_lead_in else split_unlabelled(text, start, run.start) + chunks
    return []


def _group_paragraphs(text: str, paragraphs: list[Span]) -> Iterator[Span]:
    """Yield each paragraph as a chunk, together with its caption and with what it cannot be read without."""
    group_start: int | None = None
    is_turtle = False
    for index, (start, end) in enumerate(paragraphs, 1):
        paragraph = text[start:end]
        following = text[slice(*paragraphs[index])] if index < len(paragraphs) else ""
        is_turtle = (is_turtle or paragraph.startswith(("@prefix", "PREFIX "))) and following.endswith(" .")
        if paragraph.endswith(":") and group_start is None and layout.GRAPH_EDGE.match(following):
            continue
        if is_turtle or _introduces_paragraph(paragraph, following):
            group_start = start if group_start is None else group_start
        elif group_start is not None:
            yield group_start, end
            group_start = None
        else:
            yield from _split_paragraph(text, start, end, is_alone=len(paragraphs) == 1)


def _introduces_paragraph(paragraph: str, following: str) -> bool:
    if not following or len(paragraph) > 4000:
        return False
    is_caption = layout.is_caption(paragraph) and not layout.is_caption(following)
    return is_caption or metadata.parse_header_paragraph(paragraph, 0, len(paragraph)) is not None


def _split_paragraph(text: str, start: int, end: int, *, is_alone: bool) -> Iterator[Span]:
    if (bullets := _BULLETED_SENTENCES.fullmatch(text, start, end)) and (is_alone or not bullets["lead_in"]):
        for line_start, line_end in layout.iter_lines(text, max(start, bullets.end("lead_in")), end):
            yield text.index(" ", trim_span(text, line_start, line_end)[0]), line_end
    elif (is_alone or _ONE_LINE_RECORD.search(text[start:end])) and not _is_indivisible(text, start, end):
        yield from _split_lines(text, start, end)
    else:
        yield start, end


def _is_indivisible(text: str, start: int, end: int) -> bool:
    key = layout.get_first_line(text, start, end).partition(":")[0]
    has_header = annotations.get_role(key) is not None and annotations.normalize_key(key) not in ("name", "id")
    return has_header or text.startswith(("{{", "{|", "<table", "{\n", "[\n", "```"), start)


def _split_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """Split chunks that single line breaks join: around one-line records, and after a line of whole sentences."""
    chunk_start, previous, ends_chunk = start, "", False
    for line_start, line_end in layout.iter_lines(text, start, end):
        line = text[line_start:line_end].strip()
        is_record = _ONE_LINE_RECORD.match(line) is not None
        is_prose = _is_prose_line(line)
        if line_start > chunk_start and (is_record or ends_chunk or (is_prose and layout.is_structured(previous))):
            yield trim_span(text, chunk_start, line_start)
            chunk_start = line_start
        ends_chunk, previous = is_record or (is_prose and chunk_start == line_start), line
    yield trim_span(text, chunk_start, end)


def _is_prose_line(line: str) -> bool:
    opens_sentence = line[:1].isalpha() and not line[0].islower()
    is_long = len(line.encode(errors="replace")) > _MIN_PROSE_SIZE
    return opens_sentence and is_long and layout.is_sentence(line) and ": " not in line[:40]
