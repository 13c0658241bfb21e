"""What the model says of the question alone."""

import re
from typing import NamedTuple

from evenhand.detection.model import prompts
from evenhand.detection.model.client import PromptClient
from evenhand.detection.model.completion import FieldCompletion

_LANGUAGE_NAME = re.compile(r"[A-Z][a-z]{2,15}")
_MIN_LANGUAGE_PROBABILITY = 0.98
"""A foreign name in an English question misleads small models, and the answer would follow the note's language."""


class QuestionProfile(NamedTuple):
    language: str | None
    """The English name of the question's language. None for English, or if the model is not sure."""
    asks_for_latest: float
    """The probability that it asks for the latest state of something, so that answers for two years conflict."""


async def classify_question(client: PromptClient, question: str) -> QuestionProfile:
    completion = await client.complete_prompt(prompts.QUESTION_PROMPT, prompts.shorten_question(question))
    latest = completion.get_probabilities("Latest", ("yes", "no"))
    return QuestionProfile(_get_language(completion), latest["yes"] if latest else 0.0)


def _get_language(completion: FieldCompletion) -> str | None:
    name = completion.get_field("Language")
    if not _LANGUAGE_NAME.fullmatch(name) or name == "English":
        return None
    probabilities = completion.get_probabilities("Language", (name.lower(), "english")) or {}
    return name if probabilities.get(name.lower(), 0) >= _MIN_LANGUAGE_PROBABILITY else None
