"""Restore the braces, pipes and equals signs of corrupted MediaWiki infoboxes."""

import re
from itertools import takewhile

from evenhand_normalizers.corruption import LOOK_ALIKES, PUNCTUATION
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.wiki_infobox import PARAMETER, build_infobox_block, find_intact_infobox_end
from evenhand_normalizers.records import Block
from evenhand_normalizers.repair.delimiters import MARK, PIPES, REPAIR
from evenhand_normalizers.skip_reasons import SkipReason

OPENING = re.compile(rf"(?:{MARK}| ){{0,3}}([Ii]nfobox(?:[ _][\w ()-]{{0,60}})?)")

_MAX_LABEL_LENGTH = 80
_EQUALS = "=" + LOOK_ALIKES["="]
_CLOSING = re.compile(rf"{MARK}{{0,2}}")
_LINE_START = re.compile(rf" ?(?:(?!&#)[{PIPES}{re.escape(PUNCTUATION)}])? *+")
_DELIMITER = re.compile(rf" ++(?P<mark>[{_EQUALS}{re.escape(PUNCTUATION)}])(?: ++|$)|  ++")
_UNSPACED_PARAMETER = re.compile(rf"(\w[\w -]{{0,60}}+(?:# )?)[{_EQUALS}](.*)")
# What a list item or the continuation of a long value does not contain.
_CORRUPTION = re.compile(rf"\S (?:[{_EQUALS}#*~^@\\?]| )? \S|^[｜¦│]|^\| \w.* {MARK} ")
_LABEL_MARKS = ("&", "/")


def repair_infobox(lines: SourceLines, first: int) -> ParseResult:
    opening = OPENING.fullmatch(lines.stripped[first])
    if not opening or find_intact_infobox_end(lines, first):
        return first
    run_end = lines.find_run_end(first + 1, lambda line: not _CLOSING.fullmatch(line))
    raw_lines = [line.rstrip("\r") for line in lines.raw[first + 1 : run_end]]
    if not lines.get_line(run_end):
        # Without a closing line, prose may follow directly. A parameter starts with a mark or a space.
        raw_lines = list(takewhile(lambda line: not line[0].isalnum() or _UNSPACED_PARAMETER.match(line), raw_lines))
    if not _is_corrupted(lines.stripped[first], raw_lines, lines.get_line(run_end)):
        return run_end
    parameters = [parameter for line in raw_lines if (parameter := _restore_parameter(line))]
    if len(parameters) * 2 <= len(raw_lines):
        return run_end
    stop = first + 1 + len(raw_lines)
    span = lines.get_full_span(first, stop + bool(stop == run_end and lines.get_line(stop)))
    if len(parameters) < len(raw_lines):
        return [Block("infobox", *span, skip_reason=SkipReason.AMBIGUOUS_DELIMITERS)]
    restored = "\n".join(["{{" + opening[1], *parameters, "}}"])
    return [build_infobox_block(span, restored, REPAIR).with_restored_source(restored)]


def _is_corrupted(opening: str, raw_lines: list[str], closing: str) -> bool:
    """An infobox that is only truncated, or has values of several lines, is left to the parser."""
    if not opening.startswith("{{") or closing not in ("", "}}"):
        return True
    if any(line.count("{{") != line.count("}}") for line in raw_lines):
        return False
    irregular = [line for line in raw_lines if not PARAMETER.fullmatch(line.strip()) and "{{" not in line]
    return any(map(_CORRUPTION.search, irregular)) if closing else bool(irregular)


def _restore_parameter(line: str) -> str | None:
    """Return `line` as `| label = value`, or None if the label could end in more than one place."""
    start = _LINE_START.match(line)
    text = line[start.end() :] if start else line
    if (unspaced := _UNSPACED_PARAMETER.fullmatch(text)) and "  " not in unspaced[1].rstrip():
        return f"| {unspaced[1].strip()} = {unspaced[2].strip()}"
    delimiter = _find_delimiter(text)
    # In `Episode ~ = 4`, the first mark is part of the label.
    if delimiter is None or text.startswith(tuple(f"{sign} " for sign in _EQUALS), delimiter.end()):
        return None
    return f"| {text[: delimiter.start()]} = {text[delimiter.end() :]}"


def _find_delimiter(text: str) -> re.Match[str] | None:
    """The delimiter is at or before the first mark that no label contains."""
    candidates = [match for match in _DELIMITER.finditer(text[:400]) if 0 < match.start() <= _MAX_LABEL_LENGTH]
    last = next((match for match in candidates if match["mark"] not in _LABEL_MARKS), None)
    if last is None:
        return candidates[0] if len(candidates) == 1 else None
    # No value contains two spaces or a look-alike of the equals sign, so such a match must be the delimiter.
    if certain := [match for match in candidates if match["mark"] in (None, "＝", "═")]:
        return last if last is certain[0] else None
    return last if last is candidates[0] or last["mark"] in ("=", "≈") else None
