"""The conflict log over HTTP."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from evenhand.api.access import CONFLICTS_PATH, AccessControl, identify_caller
from evenhand.config.base import StrictModel
from evenhand.errors import BadRequest, Forbidden, TooLarge, format_validation_errors
from evenhand.monitoring.conflict_log import ConflictLog
from evenhand.monitoring.conflict_log.entries import FINGERPRINT_PATTERN, parse_since
from evenhand.protocol.serialization import JsonObject

_MAX_REVIEW_BYTES = 1024


class PageQuery(StrictModel):
    since: Annotated[float, BeforeValidator(parse_since, json_schema_input_type=str)] = 0
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    cursor: Annotated[int, Field(ge=0, lt=2**62)] | None = None


class EntryQuery(PageQuery):
    request_id: Annotated[str, Field(pattern=r"^[!-~]{1,200}$")] | None = None
    pair: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None


class RankingQuery(PageQuery):
    order: Literal["conflicts", "one_sided"] = "conflicts"


class ReviewRequest(StrictModel):
    id: Annotated[int, Field(ge=0, lt=2**63, strict=True)] | Annotated[str, Field(pattern=FINGERPRINT_PATTERN)]
    review: Literal["confirmed", "dismissed"] | None


def create_conflict_router(conflict_log: ConflictLog, access: AccessControl) -> APIRouter:
    router = APIRouter()

    def require_log_key(request: Request) -> None:
        """A disabled log passes, so that the query reports the more useful error."""
        if not conflict_log.is_enabled or access.has_operator_key(CONFLICTS_PATH, request.headers):
            return
        if conflict_log.settings.key is None:
            raise Forbidden("Set conflict_log.key to read the whole log over HTTP.", code="conflict_log_key_unset")
        raise Forbidden(
            "This needs conflict_log.key. Other keys read only their own requests, by `request_id`.",
            code="conflict_log_key_required",
        )

    @router.get(CONFLICTS_PATH, openapi_extra=_describe_query(EntryQuery))
    async def list_conflicts(request: Request) -> Response:
        """List conflicts, newest first. Without `conflict_log.key`, only the caller's own `request_id` is served."""
        query = _validate_query(EntryQuery, request.query_params)
        if query.request_id is None:
            require_log_key(request)
        caller = None if access.has_operator_key(CONFLICTS_PATH, request.headers) else identify_caller(request)
        entries = await conflict_log.query_store(
            lambda store: store.list_entries(
                limit=query.limit + 1,
                since=query.since,
                before_id=query.cursor,
                request_id=query.request_id,
                caller=caller,
                pair_key=query.pair,
            )
        )
        next_cursor = entries[query.limit - 1]["id"] if len(entries) > query.limit else None
        return _create_response({"conflicts": entries[: query.limit], "next_cursor": next_cursor})

    @router.get(f"{CONFLICTS_PATH}/pairs", openapi_extra=_describe_query(RankingQuery))
    async def rank_document_pairs(request: Request) -> Response:
        """Rank pairs of documents by how often they disagree."""
        require_log_key(request)
        query = _validate_query(RankingQuery, request.query_params)
        offset = query.cursor or 0
        pairs = await conflict_log.query_store(
            lambda store: store.rank_pairs(limit=query.limit + 1, offset=offset, since=query.since, order=query.order)
        )
        next_cursor = offset + query.limit if len(pairs) > query.limit else None
        return _create_response({"pairs": pairs[: query.limit], "next_cursor": next_cursor})

    review_body = {"required": True, "content": {"application/json": {"schema": ReviewRequest.model_json_schema()}}}

    @router.post(f"{CONFLICTS_PATH}/reviews", openapi_extra={"requestBody": review_body})
    async def review_conflict(request: Request) -> Response:
        """Confirm an entry's conflict, dismiss it as a false alarm, or withdraw the review with null."""
        require_log_key(request)
        review = await _read_review(request)
        await conflict_log.set_review(review.id, review.review)
        return _create_response({"id": review.id, "review": review.review})

    @router.get(f"{CONFLICTS_PATH}/cases", response_class=Response)
    async def export_cases(request: Request) -> Response:
        """Export the reviewed conflicts as JSON Lines for `evenhand calibrate --data`."""
        require_log_key(request)
        cases = await conflict_log.query_store(lambda store: store.export_cases())
        content = b"".join(orjson.dumps(case, option=orjson.OPT_APPEND_NEWLINE) for case in cases)
        return Response(content, headers={"cache-control": "no-store"}, media_type="application/jsonl")

    return router


async def _read_review(request: Request) -> ReviewRequest:
    content = b""
    async for part in request.stream():
        content += part
        if len(content) > _MAX_REVIEW_BYTES:
            raise TooLarge(f"The body of a review is limited to {_MAX_REVIEW_BYTES} bytes.")
    try:
        return ReviewRequest.model_validate_json(content)
    except ValidationError as error:
        raise BadRequest(format_validation_errors(error.errors())) from None


def _validate_query[T: BaseModel](model: type[T], values: Mapping[str, str]) -> T:
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        raise BadRequest(format_validation_errors(error.errors())) from None


def _describe_query(model: type[BaseModel]) -> dict[str, Any]:
    properties = model.model_json_schema()["properties"]
    return {"parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in properties.items()]}


def _create_response(body: JsonObject) -> Response:
    return Response(orjson.dumps(body), headers={"cache-control": "no-store"}, media_type="application/json")
