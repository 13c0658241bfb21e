"""The OpenAPI description. These models only describe: a client's body never passes through them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from evenhand.config.options import Options
from evenhand.protocol.serialization import JsonObject


class _OpenModel(BaseModel):
    model_config = ConfigDict(extra="allow")


class MessageSchema(_OpenModel):
    role: str
    content: Any = None


class RelayedBody(_OpenModel):
    model: str | None = None


class GenerationBody(RelayedBody):
    evenhand: Options | None = None


class ChatBody(GenerationBody):
    messages: list[MessageSchema] = Field(min_length=1)


class ReportedEvidence(_OpenModel):
    message: int | None
    original: str
    format: str
    normalized: str
    repairs: list[str]
    duplicate_of: int | None


class ReportedSide(_OpenModel):
    value: str
    evidence: list[int]
    sources: list[str]
    date: str | None
    quote: str


class ReportedConflict(_OpenModel):
    subject: str
    attribute: str
    kind: str
    confidence: float
    detector: str
    sides: list[ReportedSide]


class InspectionReport(_OpenModel):
    request: JsonObject
    evidence: list[ReportedEvidence]
    conflicts: list[ReportedConflict]
    note: str | None
    skipped: str | None
    not_checked: str | None


class ErrorDetail(_OpenModel):
    message: str
    type: str
    param: str | None = None
    code: str | int | None = None


class ErrorBody(_OpenModel):
    error: ErrorDetail


def describe_body(model: type[BaseModel]) -> JsonObject:
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete_document(document: JsonObject) -> JsonObject:
    """Add what FastAPI cannot infer from the routes' signatures: the request bodies and the API key."""
    components = document["components"]
    for model in (ChatBody, GenerationBody, RelayedBody):
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        components["schemas"] |= schema.pop("$defs", {}) | {model.__name__: schema}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path.startswith("/v1/"):
                operation["security"] = [{"key": []}]
    return document


GENERATION_BODIES: dict[str, type[BaseModel]] = {
    "chat/completions": ChatBody,
    "messages": ChatBody,
    "responses": GenerationBody,
    "completions": GenerationBody,
}
INSPECTION_EXTRA = describe_body(ChatBody) | {
    "parameters": [{"name": "route", "in": "query", "schema": {"type": "string", "enum": list(GENERATION_BODIES)}}]
}
ERROR_RESPONSES: dict[int | str, JsonObject] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "5XX": {"model": ErrorBody, "description": "The backend failed or could not be reached."},
}
ANSWER_RESPONSES = ERROR_RESPONSES | {
    200: {"description": "The backend's answer.", "content": {"text/event-stream": {}}}
}
REPORT_RESPONSES = ERROR_RESPONSES | {200: {"model": InspectionReport}}
