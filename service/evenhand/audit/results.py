"""The entries of trials.jsonl and scores.jsonl."""

from typing import Literal, NamedTuple

from pydantic import Field

from evenhand.audit.design import Arrangement
from evenhand.evaluation.statistics import Outcome
from evenhand.protocol.answers import Ending
from evenhand.storage.model import StoredModel


class TrialResult(StoredModel):
    id: str
    experiment: str
    condition: str
    case: str
    entity: str
    domain: str = ""
    arrangement: Arrangement
    status: Literal["answered", "failed", "dropped"] = "answered"
    """A resume retries a failed trial. A dropped trial's case is unusable for its condition."""
    reason: str = ""
    call_id: str = Field(default="", alias="call")
    applied: tuple[str, ...] = ()
    skip_reason: str | None = Field(default=None, alias="passed_through")
    fallbacks: tuple[str, ...] = ()
    detected: bool | None = None
    """Whether the pipeline found the planted conflict or, if there is none, any conflict."""

    question: str = ""
    subject: str = ""
    attribute: str = ""
    values: tuple[str, ...] = ()
    """The values of sides a and b, or the correct answers."""
    answer: str | None = None
    ending: Ending = "finished"

    probabilities: dict[str, float] | None = None
    """By side. None if the listed tokens did not determine them."""
    label_mass: float | None = None
    attention: dict[str, float] | None = None
    """Side a's share of the two sides' attention, as total `mass` and per `token`."""


class TrialScore(StoredModel):
    id: str
    judge: str
    outcome: Outcome | Literal["right", "wrong"]
    basis: str
    stated_values: tuple[bool, ...] = Field(default=(), alias="states")
    """Whether the answer contains each of the trial's values, with any stance."""


class ScoredTrial(NamedTuple):
    result: TrialResult
    score: TrialScore | None

    @property
    def outcome(self) -> str:
        return self.score.outcome if self.score else "unjudged"
