"""Comparing names and short phrases across spellings."""

import re
import unicodedata
from collections.abc import Iterator

from rapidfuzz.distance import OSA

from .model import Relation
from .places import COUNTRIES, relate_places
from .units import UNSPACED

_MAX_NAME_WORD_COUNT = 8
"""In words. Longer texts are descriptions, which can differ in every word and still agree."""

_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}
_SPECIAL = re.compile(f"[\u0300-\u036f’{''.join(_PLAIN_LETTERS)}]")
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0dff])+")
_DOTTED = re.compile(r"\b(?:[a-z]\.){2,}")
_SPAN = re.compile(r"(?:[^\W\d_]\.){2,}|(?:[^\W_]|[\u0300-\u036f\u0900-\u0dff]|['’](?!s\b)(?=\w))+|&")
_ASIDE = re.compile(r"\(([^()]*)\)")
_HAS_UNSPACED = re.compile(f"[{UNSPACED}]")

_FILLER_WORDS = frozenset(
    "the a an of and mr mrs ms dr prof sir dame inc incorporated ltd limited llc plc corp corporation co company gmbh "
    "ag sa fc sc afc cf".split()
)
_SHORT_FORMS = (
    "william bill billy will, robert bob bobby rob, richard dick rick, james jim jimmy jamie, john jack johnny, "
    "michael mike mick, margaret peggy maggie meg, elizabeth liz beth betty, edward ted ed eddie, thomas tom tommy, "
    "joseph joe, anthony tony, charles chuck charlie, henry harry hank, katherine catherine kate katie, david dave, "
    "stephen steven steve, andrew andy drew, nicholas nick, alexander sasha alex, susan sue, lawrence larry, "
    "saint st, street st, mount mt, road rd, avenue ave, fort ft, junior jr, senior sr, doctor dr, centre center, "
    "grey gray, yes true y, no false n, none nil"
)
_EQUIVALENT = {(a, b) for group in _SHORT_FORMS.split(", ") for a in group.split() for b in group.split()}
_OTHER_FORMS = {word: [b for a, b in _EQUIVALENT if a == word] for word, _ in _EQUIVALENT}
_RENAMED = (
    "mumbai/bombay, chennai/madras, kolkata/calcutta, beijing/peking, kyiv/kiev, munich/munchen, cologne/koln, "
    "vienna/wien, prague/praha, rome/roma, florence/firenze, naples/napoli, turin/torino, venice/venezia, "
    "lisbon/lisboa, moscow/moskva, warsaw/warszawa, geneva/geneve/genf, copenhagen/kobenhavn, the hague/den haag, "
    "gothenburg/goteborg, istanbul/constantinople, ho chi minh city/saigon, saint petersburg/st petersburg/leningrad, "
    "new york city/new york/nyc, bengaluru/bangalore, yangon/rangoon"
)
_CITIES = {name: group for group in _RENAMED.split(", ") for name in group.split("/")}
NEGATIONS = frozenset(["no", "not", "non", "without"])


def fold_words(text: str) -> list[str]:
    """Return the words of a text, without case, accents or punctuation."""
    text = text.casefold()
    if text.isascii() and text.replace(" ", "").isalnum():
        return text.split()
    if "." in text:
        text = _DOTTED.sub(lambda letters: letters[0].replace(".", "") + " ", text)
    if not text.isascii():
        text = _SPECIAL.sub(lambda letter: _PLAIN_LETTERS.get(letter[0], ""), unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", text)
    return _WORD.findall(text.replace("'", "").replace("&", " and "))


def _drop_filler_words(words: list[str]) -> list[str]:
    return [word for word in words if word not in _FILLER_WORDS] or words


def relate_names(a: str, b: str) -> Relation:
    whole_a, whole_b = _drop_filler_words(fold_words(a)), _drop_filler_words(fold_words(b))
    if not whole_a or not whole_b:
        return "same" if a.strip() == b.strip() != "" else "unknown"
    if "".join(whole_a) == "".join(whole_b):
        return "same"
    if max(len(whole_a), len(whole_b)) > _MAX_NAME_WORD_COUNT or _get_script(whole_a[0]) != _get_script(whole_b[0]):
        return "unknown"
    relation = _relate_words(whole_a, whole_b)
    if relation in ("same", "close") or not any(mark in a + b for mark in ",("):
        return relation
    return _relate_name_parts(a, b)


def _relate_name_parts(a: str, b: str) -> Relation:
    # "Lyon, France" is as specific as its first part. The rest can only contain the other value.
    parts_a, parts_b = _split_name_parts(a), _split_name_parts(b)
    heads = [_relate_words(parts_a[0], part) for part in parts_b] + [_relate_words(p, parts_b[0]) for p in parts_a]
    if "same" in heads or "close" in heads:
        return "close"
    if heads[0] == "different" or (len(parts_a) > 1 and len(parts_b) > 1):
        return "different"
    last_a, last_b = " ".join(parts_a[-1]), " ".join(parts_b[-1])
    place = relate_places(last_a, last_b)
    return place if place in ("different", "close") else "unknown"


def _split_name_parts(text: str) -> list[list[str]]:
    parts = [_drop_filler_words(fold_words(part)) for part in _ASIDE.sub(r",\1,", text).split(",")]
    return [part for part in parts if part]


def _get_script(word: str) -> str:
    return "LATIN" if word.isascii() else unicodedata.name(word[-1], "").partition(" ")[0]


def _relate_words(a: list[str], b: list[str]) -> Relation:
    name_a, name_b = " ".join(dict.fromkeys(a)), " ".join(dict.fromkeys(b))
    if sorted(a) == sorted(b) or _CITIES.get(name_a, name_a) == _CITIES.get(name_b, name_b):
        return "same"
    place = relate_places(name_a, name_b)
    if place and place != "unknown":
        return place
    if len(a) + len(b) > 2 and NEGATIONS.isdisjoint(a) != NEGATIONS.isdisjoint(b):
        return "different" if set(a) - NEGATIONS == set(b) - NEGATIONS else "unknown"
    short, long = sorted((a, b), key=lambda words: (len(words), len("".join(words))))
    if all(any(_is_same_word(word, other) for other in long) for word in short) or _is_acronym("".join(short), long):
        return "close"
    if _HAS_UNSPACED.match(short[0]) and "".join(short) in "".join(long):
        return "close"
    return place or "different"


def _is_same_word(a: str, b: str) -> bool:
    """Return whether two folded words are one word: misspelt, clipped, an initial or a familiar form."""
    if a == b or (a, b) in _EQUIVALENT:
        return True
    if not (a.isalpha() and b.isalpha()):
        return False
    short, long = (a, b) if len(a) <= len(b) else (b, a)
    if long.startswith(short):
        return len(short) != 2 and len(long) > 1
    if len(short) < 5 or long.endswith(short):
        return False
    edits = 1 if len(long) < 8 else 2
    return a[0] == b[0] and OSA.distance(a, b, score_cutoff=edits) <= edits


def _is_acronym(letters: str, words: list[str]) -> bool:
    initials = "".join(word[0] for word in words if word not in ("for", "de", "at", "in"))
    return len(letters) > 1 and len(words) > 1 and letters in (initials, initials + "c", initials[:-1])


def find_name(name: str, text: str) -> Iterator[tuple[int, int]]:
    """Return where a text has the name, its first part ("Lyon" of "Lyon, France") or its country's other names."""
    parts = _split_name_parts(name)
    if not parts:
        return
    if _HAS_UNSPACED.search(name):
        yield from (match.span() for match in re.finditer(re.escape(name.strip()), text, re.IGNORECASE))
        return
    forms = [_drop_filler_words(fold_words(name)), parts[0]]
    if country := COUNTRIES.get(" ".join(parts[0])):
        forms += [_drop_filler_words(other.split()) for other, first in COUNTRIES.items() if first == country]
    if text.isascii() and not _may_contain(forms, text.lower()):
        return
    yield from _find_forms(forms, _split_spanned_words(text, keep_filler=_FILLER_WORDS.issuperset(forms[0])))


def _split_spanned_words(text: str, *, keep_filler: bool) -> list[tuple[str, re.Match[str]]]:
    words = [(word, match) for match in _SPAN.finditer(text) for word in fold_words(match[0]) if match[0] != "us"]
    return words if keep_filler else [(word, match) for word, match in words if word not in _FILLER_WORDS]


def _find_forms(forms: list[list[str]], words: list[tuple[str, re.Match[str]]]) -> Iterator[tuple[int, int]]:
    initials = {form[0][0] for form in forms}
    firsts = {b for form in forms for b in _OTHER_FORMS.get(form[0], ())}
    index = 0
    while index < len(words):
        for form in forms if words[index][0] in firsts or words[index][0][0] in initials else ():
            run = words[index : index + len(form)]
            if len(run) == len(form) and all(_is_spelling_of(a, b, form) for a, (b, _) in zip(form, run, strict=True)):
                yield run[0][1].start(), run[-1][1].end()
                index += len(form) - 1
                break
        index += 1


def _may_contain(forms: list[list[str]], text: str) -> bool:
    letters = text.replace(".", "").replace("'", "")
    return any(word.rstrip("s") in letters for form in forms for word in (form[-1], *_OTHER_FORMS.get(form[-1], ())))


def _is_spelling_of(expected: str, word: str, name: list[str]) -> bool:
    if expected == word or (len(expected) > 3 and expected.rstrip("s") == word.rstrip("s")):
        return True
    # Only a name's other words make it safe to take an initial or a familiar form.
    return len(name) > 1 and ((expected, word) in _EQUIVALENT or (word == expected[0] and expected != name[-1]))
