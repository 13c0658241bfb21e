"""Has the model translate the note's instructions into the question's language."""

from evenhand.detection.instructions import NOTE_INSTRUCTIONS, NoteKind
from evenhand.detection.model import prompts
from evenhand.detection.model.client import PromptClient, gather_calls

_MAX_CACHE_SIZE = 256
_MAX_LENGTH_RATIO = 2

_translations: dict[tuple[str, str], dict[NoteKind, str]] = {}
"""By model and language. No text of a request enters a translation, so clients can share them."""


async def translate_instructions(client: PromptClient, language: str | None) -> dict[NoteKind, str]:
    """The instructions that the model translated completely."""
    if language is None:
        return {}
    key = client.model, language
    if key in _translations:
        return _translations[key]
    completions = await gather_calls(
        client.complete_prompt(prompts.TRANSLATION_PROMPT, f"Into {language}:\n{instruction}")
        for instruction in NOTE_INSTRUCTIONS.values()
    )
    translations = {
        kind: " ".join(completion.text.split())
        for (kind, instruction), completion in zip(NOTE_INSTRUCTIONS.items(), completions, strict=True)
        if not completion.is_truncated and 0 < len(completion.text) <= _MAX_LENGTH_RATIO * len(instruction)
    }
    if len(_translations) >= _MAX_CACHE_SIZE:
        del _translations[next(iter(_translations))]
    _translations[key] = translations
    return translations
