"""Find the structures in a text. Whatever no parser accepts is prose."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from evenhand_normalizers.lines import Parser, SourceLines
from evenhand_normalizers.parsers import data, key_value, triples
from evenhand_normalizers.parsers.delimited import parse_delimited_table
from evenhand_normalizers.parsers.docling import parse_docling_table
from evenhand_normalizers.parsers.fixed_width import parse_fixed_width_table
from evenhand_normalizers.parsers.html import parse_html_tables
from evenhand_normalizers.parsers.markdown import parse_markdown_table
from evenhand_normalizers.parsers.rdf import parse_turtle
from evenhand_normalizers.parsers.statements import parse_statements
from evenhand_normalizers.parsers.wiki_infobox import PARAMETER, parse_plain_infobox, parse_wiki_infobox
from evenhand_normalizers.parsers.wiki_table import parse_wiki_table
from evenhand_normalizers.parsers.yaml import parse_yaml
from evenhand_normalizers.records import Block, Document, Format
from evenhand_normalizers.repair import infoboxes, tables
from evenhand_normalizers.repair.headers import infer_missing_headers
from evenhand_normalizers.repair.triples import repair_triples
from evenhand_normalizers.tables.cells import is_sentence

MAX_CHARACTERS = 4_000_000

_MAX_TITLE_LENGTH = 100
_TAG = re.compile(r"<style\b[^<>]*+>[^<]*+|</?\w++>")
_FENCE = re.compile(r"`{3,}+(?=[^`]*$)|~{3,}+(?=\w*$)")
# A one-line text with none of these is prose. Substring searches are much faster than a regular expression.
_SINGLE_LINE_TRIGGERS = ("|", "<", ">", "=", ":", "：", "→", "—")


class TextTooLong(ValueError):
    """The text has more than `MAX_CHARACTERS` characters."""


def read(text: str) -> Document:
    """Split `text` into prose and structures, and parse each structure into records."""
    return read_all([text])[0]


def read_all(texts: Iterable[str], sources: Iterable[str] | None = None) -> list[Document]:
    """Parse the chunks of one request.

    `sources` names the file of each text, or is empty where that is unknown. A table without a header takes one
    from a table that shares a row with it, or that has the same source and column types.
    """
    texts = list(texts)
    if (length := max(map(len, texts), default=0)) > MAX_CHARACTERS:
        raise TextTooLong(f"the text has {length:,} characters; the limit is {MAX_CHARACTERS:,}")
    block_lists = [[] if _is_plain_sentence(text) else _scan_lines(SourceLines(text)) for text in texts]
    source_names = [""] * len(texts) if sources is None else list(sources)
    return list(map(_build_document, texts, infer_missing_headers(block_lists, source_names)))


def _is_plain_sentence(text: str) -> bool:
    if "\n" in text or not text[:1].isalpha() or (len(text) <= 400 and ", " in text[:80]):
        return False
    return text[-1] in ".。" and not any(map(text.__contains__, _SINGLE_LINE_TRIGGERS))


def _scan_lines(lines: SourceLines) -> list[Block]:
    blocks: list[Block] = []
    retry_indexes: dict[Parser, int] = {}
    index, closing_fence = 0, -1
    while index < len(lines.stripped):
        line = lines.stripped[index]
        next_index = index + 1
        if line.startswith(("```", "~~~")) and (fence := _FENCE.match(line)):
            if index != closing_fence:
                closing_fence = _find_closing_fence(lines, index, fence[0])
                next_index = next_index if _is_fenced_data(lines, index, closing_fence) else closing_fence + 1
                lines.first_unparsed = next_index
        elif line and (parsed := _parse_at(lines, index, retry_indexes)):
            blocks += [_add_heading(lines, index, parsed[0]), *parsed[1:]]
            next_index = lines.first_unparsed = max(next_index, lines.find_next_line(parsed[-1].end))
        index = next_index
    return blocks


def _parse_at(lines: SourceLines, index: int, retry_indexes: dict[Parser, int]) -> list[Block]:
    for parser in _select_parsers(lines, index):
        if retry_indexes.get(parser, 0) <= index:
            result = parser(lines, index)
            if not isinstance(result, int):
                return result
            retry_indexes[parser] = result
    return []


def _select_parsers(lines: SourceLines, index: int) -> Iterator[Parser]:
    """Yield the parsers whose syntax could start on line `index`, the least ambiguous first."""
    line, next_line = lines.stripped[index], lines.get_line(index + 1)
    yield from _select_fast_parsers(line, next_line)
    if " — " in line:
        yield parse_statements
    if not line[0].isalpha() or line[0] in "cIiǃ" or "(" in line[:30] or ":" in line[:30]:
        yield from _select_by_opening(line)
    if "<t" in line or "<T" in line:
        yield parse_html_tables
    yield from _select_triple_parsers(line)
    if len(next_line) > 2 and not next_line[0].isalnum():
        yield tables.repair_markdown_table
    if "|" in line:
        yield parse_markdown_table
    yield from _select_unmarked_parsers(lines, index)


def _select_fast_parsers(line: str, next_line: str) -> tuple[Parser, ...]:
    """Return the parsers of the most common syntaxes, where two lines identify them."""
    if line[0] == "|" and next_line.startswith(("|--", "| --", "|:-", "| :-")):
        return tables.repair_markdown_table, parse_markdown_table
    if line.startswith("{{Infobox"):
        return (parse_plain_infobox,)
    return (triples.parse_plain_triples,) if line[0] == "(" == next_line[:1] else ()


def _select_by_opening(line: str) -> Iterator[Parser]:
    if tables.OPENING.match(line):
        yield tables.repair_wiki_table
    if line.startswith(("{|", "|-", "|+", "! ")) or (line[0] == "|" != line[-1] and " || " in line):
        yield parse_wiki_table
    if "nfobox" in line:
        yield infoboxes.repair_infobox
    if line.startswith("{{") or ("=" in line and PARAMETER.fullmatch(line)):
        yield parse_wiki_infobox
    if line in ("{", "[", "[{") or data.OPENING.match(line):
        yield data.parse_data
    if line[0] == '"':
        yield key_value.parse_quoted_rows
    if line[0] in "<[" or ":" in line[:30]:
        yield parse_turtle


def _select_triple_parsers(line: str) -> Iterator[Parser]:
    if line.count(", ") > 1:
        yield repair_triples
    if line[0] in "([-*" or line[0].isdigit():
        yield triples.parse_bracketed_triples
    if "->" in line or "→" in line:
        yield triples.parse_arrow_triples


def _select_unmarked_parsers(lines: SourceLines, index: int) -> Iterator[Parser]:
    """Yield the parsers of formats whose delimiters also occur in prose."""
    line, has_next_line = lines.raw[index], bool(lines.get_line(index + 1))
    if " = " in line and ", " in line:
        yield parse_docling_table
    if ":" in line[:60] or "：" in line[:60]:
        yield key_value.parse_inline_rows
        yield from (parse_yaml, key_value.parse_key_value_lines) if has_next_line else ()
    is_paragraph = (
        len(line) > 200 and line[-1] in ".!?" and "\t" not in line and line.count(", ") * 2 >= line.count(",")
    )
    if not is_paragraph and (has_next_line or lines.get_line(index + 2)) and any(map(line.__contains__, ",;|\t")):
        yield parse_delimited_table
    if has_next_line and "  " in line:
        yield parse_fixed_width_table


def _find_closing_fence(lines: SourceLines, opening: int, fence: str) -> int:
    return lines.find_run_end(opening + 1, lambda line: not line.startswith(fence))


def _is_fenced_data(lines: SourceLines, opening: int, closing: int) -> bool:
    """Fenced text is an example, except for LightRAG's entities and a data file that is the whole text."""
    if lines.get_line(opening + 1).startswith('{"entity'):
        return True
    is_whole_text = opening == 0 and len(lines.raw) - closing < 4 and not any(lines.stripped[closing + 1 :])
    return is_whole_text and lines.stripped[0].strip("`~ ").lower() in ("csv", "tsv", "json", "jsonl", "turtle")


def _add_heading(lines: SourceLines, index: int, block: Block) -> Block:
    """Use a heading directly above `block` as its title. The heading stays in the prose."""
    if not block.start or block.title or block.format == "text":
        return block
    heading = _TAG.sub("", lines.text[lines.offsets[index] : block.start]).strip()
    if not heading:
        above = index - 1 if lines.get_line(index - 1) else index - 2
        heading = lines.get_line(above) if above >= lines.first_unparsed else ""
    title = heading.strip("#=*-: ")
    if len(title) > _MAX_TITLE_LENGTH or not any(map(str.isalnum, title[:20])) or is_sentence(title):
        return block
    return block if "|" in title or title[0] in "<{`@" else replace(block, title=title)


def _build_document(text: str, structures: list[Block]) -> Document:
    if not structures:
        return Document(text, "text", (Block("text", 0, len(text)),) if text else ())
    blocks = []
    lengths: dict[Format, int] = {}
    position = 0
    for block in structures:
        if block.start > position:
            blocks.append(Block("text", position, block.start))
        blocks.append(block)
        position = block.end
        if block.format != "text":
            lengths[block.format] = lengths.get(block.format, 0) + block.end - block.start
    if position < len(text):
        blocks.append(Block("text", position, len(text)))
    return Document(text, max(lengths, key=lengths.__getitem__) if lengths else "text", tuple(blocks))
