"""Finds evidence in XML-like tags. Bodies are rarely escaped and instructions mention tags, so it parses no XML."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Literal

from evenhand.extraction import annotations, cues, layout, metadata
from evenhand.extraction.context_blocks import could_be_evidence
from evenhand.extraction.segmentation import split_chunks
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, collect_bounded, trim_span

_HTML_NAME = r"t[dhr]|table|tbody|thead|caption|br|p|a|b|i|li|ul|ol|div|span|sup|sub|em|strong|img|ref|h\d"
_TAG = re.compile(
    rf"""<(?!/?(?:{_HTML_NAME})[ />])(/?)([^\W\d][\w.-]{{0,40}})((?:\s(?:"[^"\n]{{0,500}}"|[^<>]){{0,600}}+)?)>"""
)
_ATTRIBUTE = re.compile(r"""(?<![\w-])(?:data-)?([\w-]{1,40}) ?= ?(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
_CHUNK_NAME = re.compile(
    r"(?:\w+[_-])?(?:source|document|doc|passage|chunk|reference|excerpt|snippet)(?:[_-]?\d+)?|search_?result"
)
_BLOCK_NAME = re.compile(
    rf"(?:\w+ )?(?:{cues.EVIDENCE_NOUN})(?: (?:\d+|data|info|information|str|block))?|searchresults"
)
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot);")
_CDATA = re.compile(r"\s*+<!\[CDATA\[(.*)\]\]>\s*+", re.DOTALL)
_MAX_DEPTH = 16
_MIN_INLINE_LENGTH = 40


@dataclass(slots=True)
class _TaggedElement:
    name: str
    attributes: str
    start: int
    content_start: int
    is_inline: bool
    """Whether it opens in mid-sentence, as a mention of a tag does."""
    content_end: int = 0
    end: int = 0
    children: list["_TaggedElement"] = field(default_factory=list)

    @property
    def kind(self) -> Literal["chunk", "block", "example"] | None:
        return _classify_name(self.name)

    @property
    def is_body(self) -> bool:
        return annotations.normalize_key(self.name) in annotations.BODY_KEYS

    @property
    def fields(self) -> annotations.Fields:
        return [(key, a or b or c) for key, a, b, c in _ATTRIBUTE.findall(self.attributes)]


def find_tagged_regions(text: str, start: int, end: int, *, accepts_any_name: bool = False) -> list[EvidenceRegion]:
    """Find the regions of evidence, and regions without chunks for the examples, which nothing else may claim."""
    if text.find("</", start, end) < 0:
        return []
    return list(_iter_regions(text, _parse_elements(text, start, end), 0, accepts_any_name))


def split_tagged_chunks(text: str, start: int, end: int) -> list[ChunkSpan]:
    """As `split_chunks`, for a span whose chunks may also be in tags."""
    regions = [region for region in find_tagged_regions(text, start, end) if region.chunks]
    if regions and layout.is_lead_in(text, start, regions[0].start):
        return [chunk for region in regions for chunk in region.chunks]
    return split_chunks(text, start, end)


@lru_cache(maxsize=256)
def _classify_name(name: str) -> Literal["chunk", "block", "example"] | None:
    words = name.replace("_", " ").replace("-", " ")
    if cues.mentions_example(words):
        return "example"
    if _CHUNK_NAME.fullmatch(name):
        return "chunk"
    return "block" if _BLOCK_NAME.fullmatch(words) else None


def _parse_elements(text: str, start: int, end: int) -> list[_TaggedElement]:
    """Parse the closed elements. A closing tag matches the nearest open one of its name."""
    closed: list[_TaggedElement] = []
    open_by_name: dict[str, list[_TaggedElement]] = {}
    for tag in collect_bounded(_TAG.finditer(text, start, end), items_per_chunk=10):
        slash, name, attributes = tag.groups()
        stack = open_by_name.setdefault(name := name.lower(), [])
        if not slash:
            if stack and stack[-1].is_inline:
                stack.pop()
            preceding = text[max(tag.start() - 20, start) : tag.start()].rstrip(" \t")[-1:]
            stack.append(_TaggedElement(name, attributes, *tag.span(), preceding not in ("", "\n", ">", ":")))
        elif stack:
            element = stack.pop()
            element.content_end, element.end = tag.span()
            first_child = len(closed)
            while first_child and closed[first_child - 1].start > element.start:
                first_child -= 1
            if not first_child or closed[first_child - 1].end <= element.start:
                element.children, closed[first_child:] = closed[first_child:], [element]
    return closed


def _iter_regions(
    text: str, elements: list[_TaggedElement], depth: int, accepts_any_name: bool
) -> Iterator[EvidenceRegion]:
    name_counts = Counter(element.name for element in elements)
    for element in elements:
        if element.is_inline and element.content_end - element.content_start < _MIN_INLINE_LENGTH:
            continue
        if element.kind == "example":
            yield EvidenceRegion(element.start, element.end, [])
        elif element.kind or (name_counts[element.name] > 1 and (accepts_any_name or _names_source(text, element))):
            yield EvidenceRegion(element.start, element.end, _extract_chunks(text, element, depth))
        elif depth < _MAX_DEPTH:
            yield from _iter_regions(text, element.children, depth + 1, accepts_any_name)


def _names_source(text: str, element: _TaggedElement) -> bool:
    """Repeated elements of any name are evidence if they say where they are from. A file's path does not count."""
    fields = [*element.fields, *_get_leaf_fields(text, element.children)]
    return any(key in ("source", "url") or value.startswith(("http://", "https://")) for key, value in fields)


def _get_leaf_fields(text: str, elements: list[_TaggedElement]) -> annotations.Fields:
    leaves = (leaf for element in elements for leaf in element.children or [element])
    return [(leaf.name, text[leaf.content_start : min(leaf.content_end, leaf.content_start + 1000)]) for leaf in leaves]


def _extract_chunks(text: str, element: _TaggedElement, depth: int) -> list[ChunkSpan]:
    """Extract the chunks of the children that hold text, or else the element's own text after its metadata."""
    header = _get_header_elements(text, element) if element.children else []
    start, children = header[-1].end if header else element.content_start, element.children[len(header) :]
    if children and depth < _MAX_DEPTH and (containers := _select_containers(text, element, start, children)):
        chunks = [chunk for child in containers for chunk in _extract_chunks(text, child, depth + 1)]
        if len(containers) == 1:
            header += (child for child in children if child is not containers[0])
    else:
        chunks = _extract_text(text, element, start)
    fields = element.fields + _get_leaf_fields(text, header) if header else element.fields
    return [annotations.set_metadata(chunk, fields) for chunk in chunks]


def _extract_text(text: str, element: _TaggedElement, start: int) -> list[ChunkSpan]:
    if element.kind == "block":
        is_evidence = could_be_evidence(text, *trim_span(text, start, element.content_end))
        return split_chunks(text, start, element.content_end) if is_evidence else []
    is_marked = element.attributes or start > element.content_start or element.is_body
    return [chunk for chunk in _extract_body(text, start, element.content_end) if is_marked or chunk.has_words]


def _get_header_elements(text: str, parent: _TaggedElement) -> list[_TaggedElement]:
    name_counts = Counter(child.name for child in parent.children)
    offset = parent.content_start
    for index, child in enumerate(parent.children):
        if text[offset : child.start].strip() or name_counts[child.name] > 1 or not _is_metadata(text, child, parent):
            return parent.children[:index]
        offset = child.end
    return parent.children[:]


def _is_metadata(text: str, child: _TaggedElement, parent: _TaggedElement) -> bool:
    if child.name == "metadata":
        return bool(child.children)
    is_short = child.content_end - child.content_start < 300 and not child.attributes and not child.children
    is_body = child.is_body or (parent.kind == "block" and child.kind == "chunk")
    return is_short and not is_body and annotations.infer_role(*_get_leaf_fields(text, [child])[0]) is not None


def _select_containers(
    text: str, parent: _TaggedElement, start: int, children: list[_TaggedElement]
) -> list[_TaggedElement]:
    """Select the children that are chunks or hold some. Tags amid a passage's own text are a part of it."""
    has_text = bool(text[start : children[0].start].strip() or text[children[-1].end : parent.content_end].strip())
    if parent.kind != "block":
        return [] if has_text else _select_bodies(parent, children)
    name_counts = Counter(child.name for child in children)
    return [
        child
        for child in children
        if child.kind in ("chunk", "block") or (not has_text and (name_counts[child.name] > 1 or _has_body(child)))
    ]


def _select_bodies(parent: _TaggedElement, children: list[_TaggedElement]) -> list[_TaggedElement]:
    """Select by name, or else, in any language, the only child after the metadata."""
    named = [child for child in children if child.is_body] or [child for child in children if child.kind == "chunk"]
    return named or (children if len(children) == 1 < len(parent.children) else [])


def _has_body(element: _TaggedElement) -> bool:
    return bool(element.attributes) or any(child.is_body for child in element.children)


def _extract_body(text: str, start: int, end: int) -> list[ChunkSpan]:
    if cdata := _CDATA.fullmatch(text, start, end):
        start, end = cdata.span(1)
    if (chunk := metadata.extract_chunk(text, start, end)) is None:
        return []
    if cdata:
        chunk.closing_markers += ("]]>",)
    elif "&" in chunk.text and "<" not in chunk.text and _ENTITY.search(chunk.text):
        chunk.text, chunk.escape = html.unescape(chunk.text), partial(html.escape, quote=False)
    return [chunk]
