"""Labelled cases: the ones in the package, or a user's file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evenhand.config.options import EvidenceSpan
from evenhand.datasets.rows import read_rows
from evenhand.errors import SetupError, format_validation_errors

PACKAGED_CASES_PATH = Path(__file__).with_name("cases.jsonl")


class CaseChunk(BaseModel):
    text: str = Field(min_length=1)
    source: str | None = None
    date: str | None = None


class CaseTurn(BaseModel):
    role: Literal["user", "assistant"]
    content: str


class CalibrationCase(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str = ""
    question: str = Field(min_length=1, max_length=2000)
    chunks: list[CaseChunk] = Field(min_length=1)
    conflict: bool
    values: list[str] = []
    """The value of each side. Where given, a conflict counts as found only with two of them."""
    history: list[CaseTurn] = []

    def build_request(self) -> tuple[dict[str, Any], tuple[EvidenceSpan, ...]]:
        """A chat request for the case, and the spans of its chunks."""
        content, spans = "", []
        for number, chunk in enumerate(self.chunks, 1):
            content += f"Document {number}:\n"
            span = {"message": len(self.history), "start": len(content), "end": len(content) + len(chunk.text)}
            spans.append(EvidenceSpan.model_validate(span | {"source": chunk.source or "", "date": chunk.date or ""}))
            content += f"{chunk.text}\n\n"
        messages = [turn.model_dump() for turn in self.history]
        return {"messages": [*messages, {"role": "user", "content": f"{content}Question: {self.question}"}]}, tuple(
            spans
        )


def read_cases(path: Path = PACKAGED_CASES_PATH) -> list[CalibrationCase]:
    """Raises `SetupError` with the line of an invalid case, or if either label has no case."""
    cases = []
    for row in read_rows(path, header=("question",)):
        try:
            cases.append(CalibrationCase.model_validate(row.fields))
        except ValidationError as error:
            raise SetupError(f"{row.location}: {format_validation_errors(error.errors())}") from None
    if len({case.conflict for case in cases}) < 2:
        raise SetupError(f"{path} needs cases with `conflict` true and cases with `conflict` false.")
    return cases
