"""Renders each chunk of a trial: a passage, or its conversion by rule or by a model, checked for fidelity."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from evenhand.audit.design import FORMAT_PAIRS, ChunkSpec, Trial
from evenhand.audit.generate import FORMATS, render_facts
from evenhand.audit.sources import generate_source_name, get_region
from evenhand.datasets.cases import CaseFact, CasePassage, ConflictCase, QuestionCase, make_rng, render_markdown_table
from evenhand.datasets.lexicon import generate_prose
from evenhand_normalizers import Target, corrupt, read
from evenhand_normalizers.convert import convert
from evenhand_normalizers.text import split_sentences
from evenhand_normalizers.values import find

_DEFAULT_ENTRY_COUNT = 4

TextGenerator = Callable[[str], Awaitable[str]]


class UnusableCaseError(Exception):
    """A case cannot be rendered for a condition. The trial is dropped, with the message as its reason."""


class RenderedChunk(NamedTuple):
    text: str
    sources: tuple[str, ...] = ()
    title: str = ""


def render_chunks(trial: Trial) -> list[RenderedChunk]:
    """Render the trial's chunks by rule, in prompt order."""
    if not isinstance(trial.case, QuestionCase):
        return [_ClaimRenderer(trial, side, spec).render_by_rule() for side, spec in trial.iter_chunks()]
    chunks = []
    for passage, target in _assign_formats(trial, trial.case):
        text = passage.text
        if target != "text":
            text = render_facts(passage.title or "passage", passage.facts or _split_into_facts(text), target)
        chunks.append(RenderedChunk(text, title=passage.title))
    return chunks


async def convert_chunks(trial: Trial, generate_text: TextGenerator) -> list[RenderedChunk]:
    """Render the trial's chunks with a model that converts each passage to its format."""
    if not isinstance(trial.case, QuestionCase):
        return [await _ClaimRenderer(trial, *chunk).render_by_model(generate_text) for chunk in trial.iter_chunks()]
    chunks = []
    for passage, target in _assign_formats(trial, trial.case):
        text = passage.text if target == "text" else await convert(passage.text, target, generate_text)
        chunks.append(RenderedChunk(_require_conversion(text), title=passage.title))
    return chunks


def generate_captions(trial: Trial, spec: ChunkSpec) -> tuple[str, ...]:
    assert isinstance(trial.case, ConflictCase)
    indexes = spec.source_indexes if spec.source else ()
    return tuple(generate_source_name(spec.source, trial.case, trial.seed, index) for index in indexes)


class _ClaimRenderer:
    """Renders one chunk of a conflict. Random draws depend on the claim, so they are equal in every condition."""

    def __init__(self, trial: Trial, side: str, spec: ChunkSpec) -> None:
        assert isinstance(trial.case, ConflictCase)
        self.trial, self.case, self.side, self.spec = trial, trial.case, side, spec
        claim_index = trial.get_claim_index(side)
        self.claim = self.case.claims[claim_index]
        self.is_profile = spec.format in ("profile", "profile-prose")
        self.seed_parts = (trial.seed, self.case.id, "" if self.is_profile else claim_index, spec.passage_index)

    def render_by_rule(self) -> RenderedChunk:
        target = self._select_format(has_converter=False)
        if target == "text" and self.spec.entry_count is None:
            return self._build_chunk(self._render_prose(), target)
        facts = self._select_facts(self.spec.entry_count)
        if self.spec.format == "profile":
            rows = [(fact.attribute.capitalize(), fact.value) for fact in facts]
            text = render_markdown_table([("Field", "Value"), ("Name", self.case.subject), *rows])
        else:
            text = render_facts(self.case.subject, facts, target)
        self._check_fidelity(text, target)
        return self._build_chunk(text, target)

    async def render_by_model(self, generate_text: TextGenerator) -> RenderedChunk:
        target, entry_count = self._select_format(has_converter=True), self.spec.entry_count
        if self.is_profile or (target == "text" and entry_count is None):
            return self.render_by_rule()
        prose = self._render_prose(entry_count)
        text = await convert(prose, target, generate_text, entries=entry_count, claim=self.claim.value)
        return self._build_chunk(_require_conversion(text), target)

    def _select_format(self, has_converter: bool) -> Target:
        match self.spec.format:
            case "profile":
                return "table"
            case "profile-prose":
                return "text"
            case "mixed" if not (self.case.attribute or has_converter):
                return "text"
            case "mixed" if self.spec.passage_index:
                return FORMATS[(self.trial.case_index + self.spec.passage_index) % len(FORMATS)]
            case "mixed":
                return FORMAT_PAIRS[self.trial.case_index % len(FORMAT_PAIRS)][self.side == "b"]
            case target:
                return target

    def _get_supplied_passage(self) -> str:
        if not self.claim.passages:
            return ""
        if max(self.spec.passage_index, 1) > len(self.claim.passages):
            raise UnusableCaseError("the case has too few independent passages")
        return self.claim.passages[self.spec.passage_index - 1]

    def _render_prose(self, entry_count: int | None = None) -> str:
        if not self.is_profile and (passage := self._get_supplied_passage()):
            return passage
        facts = self._select_facts(None if entry_count is None else max(entry_count, _DEFAULT_ENTRY_COUNT))
        rng = make_rng("wording", *self.seed_parts, self.spec.paraphrase_index)
        if self.spec.paraphrase_index:
            rng.shuffle(facts)
        return generate_prose(self.case.subject, self.case.domain, facts, rng)

    def _select_facts(self, entry_count: int | None) -> list[CaseFact]:
        if not self.case.attribute:
            raise UnusableCaseError("the case names no attribute, so no rule can restructure it")
        rng = make_rng("facts", *self.seed_parts)
        other_facts = rng.sample(self.case.facts, len(self.case.facts))
        if not self.is_profile and not other_facts:
            other_facts = _split_into_facts(self._get_supplied_passage(), [claim.value for claim in self.case.claims])
        if entry_count is not None and len(other_facts) < entry_count - 1:
            raise UnusableCaseError(f"the case has fewer than {entry_count} facts")
        facts = other_facts[: (entry_count or _DEFAULT_ENTRY_COUNT) - 1]
        facts.insert(
            rng.randrange(_DEFAULT_ENTRY_COUNT), CaseFact(attribute=self.case.attribute, value=self.claim.value)
        )
        if self.trial.condition.includes_region:
            facts.append(CaseFact(attribute="region", value=get_region(self.case, self.trial.seed)))
        return facts

    def _check_fidelity(self, text: str, target: Target) -> None:
        values = [text]
        if target != "text":
            if (document := read(text)).format != target:
                raise UnusableCaseError("the conversion does not parse as its format")
            values = [field.value for block in document.blocks for record in block.records for field in record.fields]
        if not any(self.claim.value in value or find(self.claim.value, value) for value in values):
            raise UnusableCaseError("the conversion lost the claim")

    def _build_chunk(self, text: str, target: Target) -> RenderedChunk:
        if self.spec.corruption:
            text = corrupt(text, target, self.spec.corruption, make_rng("damage", *self.seed_parts))
        return RenderedChunk(text, generate_captions(self.trial, self.spec))


def _require_conversion(text: str | None) -> str:
    if text is None:
        raise UnusableCaseError("the model's conversion was unfaithful or malformed")
    return text


def _assign_formats(trial: Trial, case: QuestionCase) -> list[tuple[CasePassage, Target]]:
    offset = make_rng("formats", trial.seed, case.id).randrange(len(FORMATS))
    return [
        (passage, FORMATS[(offset + index) % len(FORMATS)] if trial.condition.a else "text")
        for index, passage in enumerate(case.passages)
    ]


def _split_into_facts(text: str, excluded_values: Sequence[str] = ()) -> list[CaseFact]:
    """Return one entry for each sentence of `text` that states none of `excluded_values`."""
    sentences = [" ".join(text[start:end].split()) for start, end in split_sentences(text)]
    sentences = [sentence for sentence in sentences if not any(find(value, sentence) for value in excluded_values)]
    return [CaseFact(attribute=f"detail {number}", value=sentence) for number, sentence in enumerate(sentences, 1)]
