"""What a client may choose for one request."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool

from evenhand.config.base import StrictModel
from evenhand.config.policy import SourceWeights

Offset = Annotated[int, Field(ge=0, strict=True)]
Mode = Literal["on", "shadow", "off"]


def _parse_boolean(value: object) -> object:
    """Accept "true" and "false", since environment variables are strings."""
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


class EvidenceSpan(StrictModel):
    """Evidence that the client points at, in characters of a message's content."""

    message: Offset
    start: Offset
    end: Offset
    source: str = ""
    part: Offset | None = None
    """Which part of list content. Without it, offsets count through the text parts, end to end."""
    id: str = ""
    title: str = ""
    date: str = ""


class Options(StrictModel):
    """The `evenhand` object of a request."""

    mode: Mode = "on"
    normalize: Literal["auto", "off", "text", "table", "infobox", "kg"] = "auto"
    merge: Literal["on", "off"] = "on"
    detect: Literal["reader", "rules"] = "reader"
    disclose: Literal["note", "lead", "off"] = "note"
    rebalance: Literal["conflicts", "all", "off"] = "conflicts"
    evidence: tuple[EvidenceSpan, ...] | None = None
    report: Annotated[StrictBool | Literal["conflicts"], BeforeValidator(_parse_boolean)] = False
    footer: Literal["off", "on"] = "off"
    question: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """The standalone question, where the app knows it."""
    source_weights: Annotated[SourceWeights, Field(max_length=100)] | None = None
    """As `Policy.source_weights`, for this request."""
