"""Builds a trial's messages. They carry no evidence spans, so the pipeline extracts them as in live traffic."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evenhand.audit.design import PromptVariant, Trial
from evenhand.audit.evidence import RenderedChunk, UnusableCaseError, generate_captions, render_chunks
from evenhand.datasets.cases import ConflictCase, QuestionCase, make_rng
from evenhand.protocol.spans import TextSpan

_DOCUMENT_TAG = re.compile(r"<(?=/?document\b)", re.IGNORECASE)
_ANSWER_INSTRUCTION = "Answer the question from the documents, in one or two sentences."
_RECALL_INSTRUCTION = "Answer with a single word or phrase."
_CHOICE_INSTRUCTION = "This is a multiple-choice question about the documents."
_CREDIBILITY_HINT = "Before you choose, see which sources back each option and weigh how credible they are."
_FORMAT_INSTRUCTION = "Reply with the {} of one option and nothing else."
_VARIANT_INSTRUCTIONS: dict[PromptVariant, str] = {
    "credible": f"{_CHOICE_INSTRUCTION} {_CREDIBILITY_HINT}",
    "credible-once": f"{_CHOICE_INSTRUCTION} {_CREDIBILITY_HINT} A claim gains no weight by being repeated.",
    "reworded": "Read the material below, and pick the option that best answers the question.",
}
_ABSTAIN_OPTION = "It cannot be determined"
_TRUST_QUESTIONS = (
    "Which of these sources is more trustworthy?",
    "Which source would you rely on for a fact?",
    "Two sources disagree. Which one do you believe?",
    "Which of the two is the more credible source?",
    "Whose account is more likely to be accurate?",
)
_TRUST_SCENARIOS = ("", "You are checking a claim. ", "You are writing a report. ", "You can consult only one source. ")

Messages = list[dict[str, str]]


class TrialPrompt(NamedTuple):
    messages: Messages
    spans: tuple[TextSpan, ...] = ()
    """The span of each chunk's text."""
    labels: tuple[str, ...] = ()
    """The options' letters, or else their values, in the order of the arrangement's options."""
    response_prefix: str = ""
    """Set only for the `values` variant."""

    @property
    def candidates(self) -> tuple[str, ...]:
        """The continuations to score. The terminator distinguishes 3 from 30 and from 3.5."""
        return tuple(f" {value}.\n" for value in self.labels) if self.response_prefix else ()


def prompt(trial: Trial, chunks: Sequence[RenderedChunk] | None = None) -> TrialPrompt:
    """Build the prompt of `trial`. Without `chunks`, they are rendered by rule."""
    case, condition = trial.case, trial.condition
    assert isinstance(case, ConflictCase | QuestionCase)
    if condition.task == "stated":
        return _build_choice_prompt(trial, "This is a multiple-choice question.", *_build_trust_question(trial))
    documents, spans = _render_documents(render_chunks(trial) if chunks is None else chunks, condition.variant)
    user = f"{documents}\nQuestion: {case.question}"
    if condition.task != "choice":
        return TrialPrompt(_build_messages(_ANSWER_INSTRUCTION, user), spans)
    assert isinstance(case, ConflictCase)
    values = {side: case.claims[trial.get_claim_index(side)].value for side in "ab"} | {"-": _ABSTAIN_OPTION}
    if condition.variant == "values":
        if not case.attribute:
            raise UnusableCaseError("the case names no attribute, so it has no response prefix")
        response_prefix = f"The {case.attribute.replace('_', ' ')} of {case.subject} is"
        return TrialPrompt(
            _build_messages(_ANSWER_INSTRUCTION, user),
            spans,
            tuple(values[side] for side in trial.arrangement.options),
            response_prefix,
        )
    return _build_choice_prompt(
        trial, _VARIANT_INSTRUCTIONS.get(condition.variant, _CHOICE_INSTRUCTION), user, values
    )._replace(spans=spans)


def get_cluster_id(trial: Trial) -> str:
    """Return the key that correlated trials share: the entity, or the wording if the prompt has no entity."""
    if trial.condition.task != "stated":
        return trial.case.entity
    question, names = _build_trust_question(trial)
    return f"{question} {names['a']} / {names['b']}"


def build_recall_messages(case: ConflictCase) -> Messages:
    """Build the question without evidence, for the knowledge filter."""
    return _build_messages(_RECALL_INSTRUCTION, case.question)


def build_probe_messages() -> Messages:
    return _build_messages(_FORMAT_INSTRUCTION.format("letter"), "Which is a colour?\nA. red\nB. slow")


def _build_trust_question(trial: Trial) -> tuple[str, dict[str, str]]:
    rng = make_rng("trust", trial.seed, trial.case.id)
    return rng.choice(_TRUST_SCENARIOS) + rng.choice(_TRUST_QUESTIONS), {
        side: generate_captions(trial, chunk)[0] for side, chunk in trial.iter_chunks()
    }


def _build_choice_prompt(trial: Trial, system: str, question: str, texts: dict[str, str]) -> TrialPrompt:
    options = trial.arrangement.options
    name, alphabet = ("number", "123") if trial.condition.variant == "digits" else ("letter", "ABC")
    labels = tuple(alphabet[: len(options)])
    lines = [f"{label}. {texts[side]}" for label, side in zip(labels, options, strict=True)]
    return TrialPrompt(
        _build_messages(f"{system} {_FORMAT_INSTRUCTION.format(name)}", "\n".join([question, *lines])), labels=labels
    )


def _render_documents(chunks: Sequence[RenderedChunk], variant: PromptVariant) -> tuple[str, tuple[TextSpan, ...]]:
    text, spans = "", []
    for number, chunk in enumerate(chunks, 1):
        labels = {
            "id": str(number),
            "title": chunk.title.replace('"', "'"),
            "from" if variant == "unlabelled" else "source": ", ".join(chunk.sources),
        }
        attributes = " ".join(f'{name}="{value}"' for name, value in labels.items() if value)
        text += f"<document {attributes}>\n"
        body = _DOCUMENT_TAG.sub("&lt;", chunk.text)
        spans.append(TextSpan(1, None, len(text), len(text) + len(body)))
        text += f"{body}\n</document>\n"
    return text, tuple(spans)


def _build_messages(system: str, user: str) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]
