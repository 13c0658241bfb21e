"""Trigger terms for the sentences around evidence. Structure finds the candidates; these only confirm or veto one."""

import re

CHUNK_NOUN = (
    r"source|document|doc|passage|reference|chunk|context|excerpt|snippet|evidence|extract|citation|webpage"
    r"|(?:search|web)[ _]?result"
)
EVIDENCE_NOUN = (
    r"contexts?|sources|documents|docs|passages|references?|excerpts|extracts|snippets|chunks|evidence"
    r"|(?:search|web|retrieval) results|knowledge(?: ?base)?|data tables|(?:reference|source) (?:material|text)s?"
    r"|(?:retrieved|relevant|background|supporting) (?:information|content|facts|data|texts?|material)"
    r"|kontext|quellen?|dokumente?|contexte|contexto|contesto|fuentes?|fontes|documentos?|bronnen|контекст|источники"
    r"|上下文|参考资料|已知信息|参考情報|コンテキスト|문맥|文档|资料|来源"
)

_EVIDENCE_MENTION = re.compile(rf"\b(?:{EVIDENCE_NOUN}|source|passage|articles?|retrieved|following information)\b")
_EXAMPLE_MENTION = re.compile(r"\b(?:examples?|illustration|sample|demo|demonstration|worked case)\b", re.IGNORECASE)
_SYNTAX_MENTION = re.compile(r"\b(?:ya?ml|json|toml|xml|csv|ini|markdown|syntax|indentation)\b", re.IGNORECASE)
_SENTENCE_START = r"(?:^[-*#\d. ]{0,5}|[.!?:,] +)"
_INSTRUCTION = re.compile(
    "|".join(
        [
            _SENTENCE_START
            + r"(?:please |now |only |then )?(?:answer|respond|reply|cite|rely|act as) (?!and )(?-i:[a-z])",
            r"\byou(?: are|'re) (?:an?|the) (?:\w+ ){0,3}(?:assistant|expert|agent|bot|tutor)\b",
            r"\byour (?:answers?|responses?|repl(?:y|ies)|task|job|role)\b",
            r"\b(?:to the user|the user(?:'s (?:question|name|language)| is| has| wants| asks))\b",
            r"\b(?:the above(?!-)|(?:context|sources|documents|passages|excerpts|material) (?:above|below|provided))\b",
            r"\b(?:following|provided|given|above|these|those) (?:\w+ ){0,2}(?:context|sources|passages|excerpts)\b",
            r"\b(?:answer(?:ing)? (?:the|this|any) (?:\w+ )?(?:question|query)|(?:know|contain) the answer)\b",
            r"^[-* ]*(?:persona|personality|tone|audience):",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)
_IMPERATIVE = re.compile(
    r"(?:Use|Using|Keep|Give|Given|Based on|Do not|Don't|Only|Stick|Say|Mark|Quote|Be|Never|Always|Make sure|Now|Please"
    r"|Write|Provide|Think|Remember|Admit|Stay|If (?:you|the|none|nothing|they)|You (?:are|must|should)"
    r"|That (?:ends|is all))\b"
)
_REQUEST = re.compile(
    r"(?:what|which|who|whom|whose|when|where|why|how|is|are|was|were|do|does|did|can|could|please|i|tell|give|list"
    r"|name|show|find|state|explain|describe|report|identify|summari[sz]e|compare|translate"
    r"|using|based on|according to)\b",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(
    rf"\b(?:following|retrieved|these) (?:\w+ ){{0,3}}(?:{EVIDENCE_NOUN})\b"
    rf"|\b(?:{EVIDENCE_NOUN}) (?:below|that follows?)\b"
)
_FIRST_PERSON = re.compile(r"^I |\b(?:I(?:'m|'ve| am| have| need| want| was)|[Mm]y)\b", re.MULTILINE)

_TASK_VERB = (
    r"translate|reformat|format|convert|rewrite|rephrase|paraphrase|proofread|edit|fix|correct|clean|sort|dedup(?:e|licate)"
    r"|transform|copy|repeat|validate|lint|debug|refactor|parse|redact|anonymi[sz]e|diff|transcribe|tidy|turn|renumber"
    r"|summari[sz]e|classify|compare|merge|improve|shorten"
)
_TASK_OBJECT = (
    r"this|these|it|them|both|everything|following|below|above|attached|documents?|texts?|tables?|rows?|csv|json|files?"
    r"|records?|passages?|versions?|drafts?|(?:in)?to (?-i:[A-Z])\w+"
)
_TASK = re.compile(
    "|".join(
        [
            rf"(?:{_SENTENCE_START}|\b(?:please|you|you to|me) )(?:{_TASK_VERB})"
            rf"(?:[.:]|(?: (?!your|answer|respons|citation)\w+){{0,3}}? (?:{_TASK_OBJECT})\b)",
            r"\b(?:fix|correct|check|find|spot) (?:\w+ ){0,3}(?:typos|spelling|grammar|punctuation|formatting)\b",
            r"\bdifferences? between (?:\w+ ){0,2}(?:documents|texts|versions|drafts|files)\b",
            r"\b(?:übersetze?|korrigiere?|tradui(?:s|sez)|corrigez?|traduce|traduzca|traduci|traduza|переведи(?:те)?)\b",
            "翻译(?:成|为|以下|下面)|翻訳して",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)
_ANSWERING = re.compile(r"\b(?:question|query|answer|cit(?:e|ation))", re.IGNORECASE)
_MAX_SEARCH_LENGTH = 400


def mentions_evidence(text: str) -> bool:
    return _EVIDENCE_MENTION.search(text[-2 * _MAX_SEARCH_LENGTH :].lower()) is not None


def mentions_example(text: str) -> bool:
    return _EXAMPLE_MENTION.search(text) is not None


def mentions_syntax(text: str) -> bool:
    """Whether `text` is about how data is written, which a rewrite would change."""
    return _SYNTAX_MENTION.search(text, 0, _MAX_SEARCH_LENGTH) is not None


def is_instruction(text: str) -> bool:
    """Whether `text` addresses the model about the conversation, as no retrieved passage would."""
    return _INSTRUCTION.search(text[:_MAX_SEARCH_LENGTH]) is not None


def is_guidance(text: str) -> bool:
    return text.startswith("You ") or is_instruction(text)


def is_imperative(text: str) -> bool:
    """Whether `text` opens with an imperative. Manuals do too, so this only decides the edges of evidence."""
    return _IMPERATIVE.match(text) is not None


def announces_evidence(text: str) -> bool:
    """Whether `text` says that retrieved text comes next."""
    lowered = text[-2 * _MAX_SEARCH_LENGTH :].lower()
    has_trigger = any(word in lowered for word in ("follow", "retrieved", "these", "below"))
    return has_trigger and _ANNOUNCEMENT.search(lowered) is not None


def is_first_person(text: str) -> bool:
    """Whether someone is describing their own situation."""
    return _FIRST_PERSON.search(text[:_MAX_SEARCH_LENGTH]) is not None


def sets_task(text: str) -> bool:
    """Whether `text` asks for work on another text, which makes that text data and not evidence."""
    return _TASK.search(text[:_MAX_SEARCH_LENGTH]) is not None


def sets_standing_task(text: str) -> bool:
    """As `sets_task`, for an app's instruction, which may name some work on the way to answering a question."""
    return not _ANSWERING.search(text, 0, _MAX_SEARCH_LENGTH) and sets_task(text)


def is_about_answering(text: str) -> bool:
    """Whether an app's words, and not someone's own, speak of answering or of what was retrieved."""
    return bool(_ANSWERING.search(text) or mentions_evidence(text)) and not is_first_person(text)


def could_be_request(text: str) -> bool:
    """Whether `text` could be a question without a question mark: "Give the height", "kiln volume"."""
    return bool(_REQUEST.match(text) or is_imperative(text) or sets_task(text)) or (
        "\n" not in text and text[-1].isalnum()
    )


def has_question_mark(text: str) -> bool:
    return "?" in text or "？" in text or "؟" in text
