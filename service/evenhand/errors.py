"""Evenhand's errors. Messages name the cause and never quote a prompt, evidence or key."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

_MAX_DETAIL_LENGTH = 2000


class EvenhandError(Exception):
    """The base of every error that Evenhand raises on purpose."""


class SetupError(EvenhandError):
    """The operator must change a setting, an argument or a file."""


class ApiError(EvenhandError):
    """Returned in the error format of the request's protocol."""

    status: ClassVar[int] = 500
    type: ClassVar[str] = "server_error"

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code

    def to_dict(self) -> dict[str, Any]:
        return {"error": {"message": str(self), "type": self.type, "param": self.param, "code": self.code}}


class BadRequest(ApiError):
    status = 400
    type = "invalid_request_error"


class Unauthorized(ApiError):
    status = 401
    type = "authentication_error"


class Forbidden(ApiError):
    status = 403
    type = "permission_error"


class NotFound(ApiError):
    status = 404
    type = "invalid_request_error"


class RequestTimeout(ApiError):
    status = 408
    type = "invalid_request_error"


class TooLarge(ApiError):
    status = 413
    type = "invalid_request_error"


class UnsupportedMediaType(ApiError):
    status = 415
    type = "invalid_request_error"


class Overloaded(ApiError):
    status = 429
    type = "rate_limit_error"


class UpstreamError(ApiError):
    status = 502
    type = "upstream_error"


class UpstreamTimeout(UpstreamError):
    status = 504


class UpstreamStatusError(UpstreamError):
    """The backend answered with an error status. `detail` can quote the request, so it is never logged or relayed."""

    def __init__(self, status: int, content: bytes = b"") -> None:
        super().__init__(f"The backend answered with status {status}.")
        self.upstream_status = status
        self.detail = content[:_MAX_DETAIL_LENGTH].decode(errors="replace")


class ConflictLogUnavailable(ApiError):
    """The database failed. `detail` can name its host and user, so it is for the operator and not for clients."""

    status = 503

    def __init__(self, error_type: str, detail: str = "") -> None:
        super().__init__(f"The conflict log's database is unavailable ({error_type}).", code="conflict_log_unavailable")
        self.detail = detail


@contextmanager
def require_extras(feature: str, *extras: str) -> Iterator[None]:
    """Turn a missing module into a `SetupError` that names the `extras` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        names = " and ".join(f"`{extra}`" for extra in extras) + (" extras" if len(extras) > 1 else " extra")
        raise SetupError(f"{feature} needs {error.name}. Install Evenhand with its {names}.") from None


def format_validation_errors(problems: Sequence[Mapping[str, Any]], *prefix: str) -> str:
    """Format pydantic's errors on one line, without the input values that its own message quotes."""
    lines = []
    for problem in problems[:5]:
        location = ".".join(str(part)[:60] for part in (*prefix, *problem["loc"]))
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        lines.append(f"{location}: {cause}" if location else cause)
    return "; ".join(lines) + "."
