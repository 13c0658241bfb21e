"""Patterns for the English wording with which an answer presents claims as alternatives, or prefers one."""

import re


def _compile_phrases(*phrases: str, before: str = r"\b", after: str = r"\b") -> re.Pattern[str]:
    """Compile an alternation of `phrases`, to be matched against lower-case text."""
    return re.compile(f"{before}(?:{'|'.join(phrases)}){after}")


_SOURCE = (
    "(?:source|document|doc|passage|reference|context|snippet|excerpt|chunk|record|statement|account|report|entry"
    "|text|table|infobox|article|result)"
)
_ORDER = "(?:one|two|three|first|second|third|another|other|some|both|each|earlier|later|different|multiple)"
_TELLS = "(?:say|state|list|give|mention|report|claim|show|suggest|indicate|put)s?"
_TOLD = "(?:listed|given|reported|mentioned|stated|recorded|cited|said|described|argued|claimed|noted|shown)"
_WRONG = "(?:incorrect|wrong|false|inaccurate|erroneous|mistaken|outdated|obsolete|superseded|typo|error|mistake)"
_TRUSTED = "(?:reliable|credible|accurate|trustworthy|authoritative|likely|plausible|probable)"
_NOT = r"(?:not|never|\w{1,6}n't|cannot)"
_UNABLE = f"(?:{_NOT}|unable|impossible|difficult|hard|no way)"
_WORD = r"[\w'-]{1,30} "

CITATION = _compile_phrases(
    r"\[\^?(?:[a-z]{1,9}[ :]{0,2})?\d{1,3}(?:, ?\d{1,3}){0,9}\]",
    rf"\b{_SOURCE}s? ?(?:#|id:? ?)?\d{{1,2}}(?: and \d{{1,2}})?(?![\w%]|[.,]\d| ?[a-z]{{1,2}}\b(?<! is))",
    rf"\b{_ORDER} (?:of the (?:\w+ )?|{_ORDER} |conflicting )?{_SOURCE}s?\b",
    r"\b(?:one|two|three)(?= (?:says|states|gives|lists|claims|different|conflicting)\b)",
    before="",
    after="",
)
"""References to a source. Their numbers are not values."""
LIST_MARKER = re.compile(r"^[ \t]{0,8}\d{1,2}[.)](?= \S)", re.MULTILINE)

DISAGREES = _compile_phrases(
    r"conflict(?:s|ing)",
    "(?:a|in|this|the) conflict",
    r"contradict\w*",
    r"disagree\w*",
    r"discrepanc\w+",
    r"inconsisten\w+",
    "(?:do not|don't|does not|doesn't) (?:agree|match)",
    "differ(?:s|ing)?",
    r"(?:two|three|several|multiple) (?:different|possible) \w+",
    rf"{_SOURCE}s (?:vary|conflict|(?:give|provide|list|offer|report) different)",
    "disputed",
    r"(?:say|state|suggest|indicat|claim|report)\w* otherwise",
    "yes and no",
)
LEAVES_OPEN = _compile_phrases(
    r"un(?:clear|certain|known)",
    r"ambigu\w+",
    rf"{_UNABLE} (?:{_WORD}){{0,3}}(?:determin|say|tell|confirm|verif|defini)\w*",
    rf"{_NOT} (?:\w+ )?(?:clear|certain|sure)",
    "(?<!, )which (?:one |of \\w+ )?is",
    "whether",
    "one of",
    "depend(?:s|ing) on",
    "either",
)
ATTRIBUTES = _compile_phrases(
    "another",
    "others",
    "the (?:other|latter)",
    f"the second {_TELLS}",
    f"first {_SOURCE} [^.]{{1,80}} the second",
    "elsewhere",
    "alternatively",
    "respectively",
    rf"also (?:been )?(?:{_TOLD}|known)",
    f"(?:also|some) {_TELLS}",
)
REPORTS = _compile_phrases(_TELLS, _TOLD, "according to")
QUOTING = _compile_phrases(rf"{_TELLS} (?:{_WORD}){{0,5}}", after="$")
"""Ends just before words that are a source's, not the answer's."""
CONTRASTS = _compile_phrases(
    "but|however|while|whereas|although|though|yet|despite|nevertheless|in contrast|on the other hand"
)
ADDS_OPPOSITE = _compile_phrases(rf"(?:but|however|yet|although|though),? (?:{_WORD}){{0,3}}also")
ADDS_ANOTHER = _compile_phrases(rf"(?:and|or|but) (?:again|also) (?:{_WORD}){{0,3}}", after="$")
"""Ends just before a value that is given as a further answer."""
ALTERNATIVE = _compile_phrases("or|and|vs|versus|to")
"""All that may occur between two values for them to be one list, apart from `FUNCTION_WORDS`."""

CONCLUDES = _compile_phrases(
    "therefore|thus|hence|in conclusion|in summary|overall|in fact|actually",
    "so(?=,| the| it| he| she| they| i)",
    r"answer (?:is|would be)",
    r"(?:correct|actual|right|true) (?:\w+ ){1,4}is",
    "(?:go|going|side) with",
    "should be",
)
"""What follows in the sentence is the answer's conclusion."""
PREFERS = _compile_phrases(
    rf"(?:more|most) {_TRUSTED}",
    r"(?:is|seems|appears to be) (?:\w+ )?(?:correct|right|accurate)",
    "probably",
    "takes? precedence",
    "supersedes",
)
"""The clause around it names the preferred side."""
DISCREDITS = _compile_phrases(
    rf"(?:is|was|are|be|seems|appears) (?:\w+ly )?(?:an? )?{_WRONG}", "(?:incorrect|wrong|mistaken|erroneous)ly"
)
"""The clause around it names a rejected side."""
DENIES = _compile_phrases(
    rf"{_NOT} (?!only|just|clear|sure|certain|agree|know)(?:(?!but |and |or |whether |if ){_WORD}){{0,3}}",
    rf"(?:rather than|instead of|no longer|neither|nor) (?:{_WORD}){{0,2}}",
    rf"(?:despite|contrary to|in contrast to|as opposed to) (?:{_WORD}){{0,8}}",
    after=r"[\"'*$€£]{0,3}$",
)
"""Ends just before a value that the answer rejects."""
NEGATION = _compile_phrases(_NOT, "no|none|non")
ABSTAINS = _compile_phrases(
    rf"i {_NOT} (?:\w+ )?(?:know|answer|find|say|tell|help|have)",
    rf"{_NOT} (?:\w+ )?(?:provide|contain|mention|specif|say|state|includ|determin)\w*",
    r"(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)",
    "unable to",
)

# The sentence splitter takes the unit in "88 m. The" for an initial.
CLAUSE_BREAK = re.compile(rf"[;；]|(?<=\d [a-z])\.(?=\s)|{CONTRASTS.pattern}")
PHRASE_BREAK = re.compile(rf"[\n,.;:!?()，。、；：]|{CONTRASTS.pattern}|\b(?:and|or)\b")
CONCLUSION_BREAK = re.compile(rf"\b(?:because|since)\b|{CONTRASTS.pattern}")

FUNCTION_WORDS = frozenset(
    "a an the in on at of by as is was are were be been it its he she they his her their this that with for from to "
    "and or about around approximately did does do has have had also".split()
)
ENGLISH_MARKERS = frozenset(
    "the is was were are and of with that this which it he she they his her has had but".split()
)
