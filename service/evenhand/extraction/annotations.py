"""Recognizes a chunk's id, title, source and date, by their keys or by the shape of their values."""

import re
from functools import lru_cache

from evenhand.extraction.spans import ChunkSpan

Fields = list[tuple[str, str]]

_KEYS_BY_ROLE = {
    "id": "id index idx number n document documentid docid chunkid referenceid sourceid ref citation nodeid",
    "title": "title documenttitle doctitle name documentname docname heading",
    "source": "source url uri link href src sourceurl filepath path file filename sourcedocument sourcefile"
    " sourcepage origin publisher site from",
    "date": "date published publisheddate publishedat publicationdate updated updatedat lastupdated modified"
    " lastmodified lastmodifieddate timestamp created createdat creationdate",
    "other": "page pagelabel pagenumber totalpages score relevance similarity distance rank filetype filesize"
    " sourcetype author section chunk row lastaccesseddate metadata",
}
_ROLES = {key: role for role, keys in _KEYS_BY_ROLE.items() for key in keys.split()}
BODY_KEYS = (
    *("pagecontent", "documentcontent", "content", "contents", "text", "chunktext", "chunk", "passage"),
    *("snippet", "excerpt", "body", "document", "article", "extract", "abstract"),
)
FILE_SUFFIX = r"\.(?:pdf|md|txt|rst|docx?|html?|pptx?|xlsx?|csv|json|png)\b"
_NAME_CHARACTER = r"""[^\s|,;:=*<>"'()\[\]{}（）【】《》：，]"""
SOURCE_NAME = re.compile(
    rf"""https?://(?:[^\s|<>"'()\[\]（）]|\([^\s()]{{0,80}}\)){{1,500}}(?<![.,:;])"""
    rf"|(?<!{_NAME_CHARACTER})(?:(?:[A-Z][\w-]{{0,30}}+ ){{1,6}}(?=[A-Z\d]))?"
    rf"{_NAME_CHARACTER}{{1,200}}(?i:{FILE_SUFFIX})(?:#[\w=.-]{{1,80}})?"
)
DATE = re.compile(r"(?<![\w/-])(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?(?:[T ]\d\d:[\d:.]{2,15}(?:Z|[+-][\d:]{4,5})?)?")

_INLINE_FIELD = re.compile(
    r"""\b(\w{1,30}+(?: \w{1,30}+)?)["']?(?::(?!//)|[=：]) ?["']?((?:(?! \w+[=:])[^,;|"'{}()\]]|\([^()]*\))*)"""
)
_DELIMITER = re.compile(r"</?[a-z]+>|[|()\[\]（）【】;#]|, | [-–—] |[-=*]{2,}")
_POSITION = re.compile(r"\S+ \d+|\d\S* \S+")
_YEAR = re.compile(r"(?:19|20)\d\d(?:-\d\d)?")
_MAX_ANNOTATION_LENGTH = 1000


def normalize_key(key: str) -> str:
    """Map `page_content`, `pageContent` and `Page content` to one key."""
    return _normalize_short_key(key[:40])


@lru_cache(maxsize=1024)
def _normalize_short_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key).casefold()


def get_role(key: str) -> str | None:
    return _ROLES.get(normalize_key(key))


def infer_role(key: str, value: str) -> str | None:
    """As `get_role`, and under any other key a file name or URL is a source, and a full date is the date."""
    if value.startswith("{") and SOURCE_NAME.search(value):
        return "source"
    if role := get_role(key):
        return role
    return "source" if SOURCE_NAME.fullmatch(value := value.strip()) else "date" if DATE.fullmatch(value) else None


def set_metadata(chunk: ChunkSpan, fields: Fields) -> ChunkSpan:
    """Set the attributes that `chunk` lacks, and return it. An update's date takes precedence over a creation's."""
    if len(fields) > 1:
        fields = sorted(fields, key=lambda field: "creat" in field[0] or not get_role(field[0]))
    for key, value in fields:
        role = infer_role(key, value)
        if role and value.startswith("{"):
            set_metadata(chunk, find_fields(value))
        elif role and role != "other" and not getattr(chunk, role):
            setattr(chunk, role, value.strip())
    return chunk


def find_fields(annotation: str) -> Fields:
    """Find the values in `annotation` that have a known key, or the shape of a source or a date."""
    annotation = annotation[:_MAX_ANNOTATION_LENGTH]
    pairs = _INLINE_FIELD.findall(annotation)
    fields = [(key, stripped) for key, value in pairs if get_role(key) and (stripped := value.strip(" -=*:"))]
    if source := SOURCE_NAME.search(annotation):
        fields = [field for field in fields if get_role(field[0]) != "source" or field[1].endswith(source[0])]
        fields.append(("source", source[0]))
    return [*fields, ("date", date[0])] if (date := DATE.search(annotation)) else fields


def parse_annotation(annotation: str) -> Fields:
    """As `find_fields`, and the first other segment is the title, or the source if there is none."""
    fields = find_fields(annotation)
    # The colon rejects a segment of template words, as in "Content from a.pdf".
    remainder = DATE.sub("|", SOURCE_NAME.sub(":", annotation[:_MAX_ANNOTATION_LENGTH].rstrip(" :")))
    segments = [segment.strip(" -–—,") for segment in _DELIMITER.split(remainder)]
    fields += (("date", segment) for segment in segments if _YEAR.fullmatch(segment))
    name = next((segment for segment in segments if any(map(str.isalpha, segment))), "")
    has_source = any(get_role(key) == "source" for key, _ in fields)
    is_position = get_role(name.partition(" ")[0]) == "other" or (has_source and _POSITION.fullmatch(name))
    if not name or is_position or any(mark in name for mark in ":：="):
        return fields
    return [*fields, ("title" if has_source else "source", name.removeprefix("from "))]
