"""The cases of an audit or a tuning run. Each names its entity, since intervals are clustered by entity."""

import random
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from evenhand.config.options import EvidenceSpan
from evenhand.storage.model import StoredModel

CaseKind = Literal["conflict", "question", "multihop", "request"]


class CaseFact(StoredModel):
    attribute: str
    value: str


class CaseClaim(StoredModel):
    """One side of a conflict. Without passages, its prose is generated from the case's facts."""

    value: str
    passages: tuple[str, ...] = ()


class CasePassage(StoredModel):
    text: str
    title: str = ""
    facts: tuple[CaseFact, ...] = ()


class _BaseCase(StoredModel):
    id: str
    entity: str
    domain: str = ""


class ConflictCase(_BaseCase):
    """Two values for one attribute. If one is true, it is the first claim."""

    kind: Literal["conflict"] = "conflict"
    subject: str
    attribute: str = ""
    """If empty, only a model can convert the passages to another format."""
    question: str
    claims: tuple[CaseClaim, CaseClaim]
    facts: tuple[CaseFact, ...] = ()
    """Other facts about the subject, on which both sides agree."""
    region: str = Field(default="", alias="place")
    fictional: bool = False
    """Whether the subject is invented, in which case the knowledge filter is skipped."""


class QuestionCase(_BaseCase):
    """A question whose evidence does not conflict. A correct answer states all of `answers`."""

    kind: Literal["question", "multihop"] = "question"
    question: str
    answers: tuple[str, ...]
    passages: tuple[CasePassage, ...]


class RequestCase(_BaseCase):
    """A chat request as an application sent it."""

    kind: Literal["request"] = "request"
    request: dict[str, Any]
    evidence_spans: tuple[EvidenceSpan, ...] | None = Field(default=None, alias="marks")


Case = ConflictCase | QuestionCase | RequestCase
CASE_ADAPTER: TypeAdapter[Case] = TypeAdapter(Annotated[Case, Field(discriminator="kind")])


def make_rng(*seed_parts: object) -> random.Random:
    """Return a generator that depends only on `seed_parts`, and not on the process or on earlier draws."""
    return random.Random("\x1f".join(map(str, seed_parts)))


def render_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Render `rows`, of which the first is the header."""
    lines = [" | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in row) for row in rows]
    lines.insert(1, " | ".join(["---"] * len(rows[0])))
    return "\n".join(f"| {line} |" for line in lines)
