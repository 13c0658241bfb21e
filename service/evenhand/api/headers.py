"""Which headers pass between the client and a backend."""

from starlette.types import Scope

from evenhand.backends.base import Headers

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade".split()
)
_NOT_UPSTREAM = _HOP_BY_HOP | frozenset(
    b"host content-length content-type content-encoding accept-encoding expect origin".split()
)
_NOT_UPSTREAM_NOR_CREDENTIALS = _NOT_UPSTREAM | frozenset(b"authorization api-key x-api-key cookie".split())
_NOT_DOWNSTREAM = _HOP_BY_HOP | {b"date"}
# These identify or describe the client's own request. vLLM, for one, takes X-Request-Id as a unique id.
_NOT_INTERNAL = frozenset(b"accept anthropic-beta idempotency-key x-request-id".split())
# The proxy decides which origins may read its responses.
_RESERVED_PREFIXES = (b"x-evenhand-", b"access-control-")


def get_upstream_headers(scope: Scope, *, with_credentials: bool) -> Headers:
    dropped = _NOT_UPSTREAM if with_credentials else _NOT_UPSTREAM_NOR_CREDENTIALS
    return [pair for pair in scope["headers"] if pair[0] not in dropped and not pair[0].startswith(_RESERVED_PREFIXES)]


def get_internal_headers(upstream_headers: Headers) -> Headers:
    """Adapt a request's headers to the proxy's own calls, which use OpenAI's API whatever the client's protocol."""
    headers = [(name, value) for name, value in upstream_headers if name not in _NOT_INTERNAL]
    by_name = dict(headers)
    if b"x-api-key" in by_name and b"authorization" not in by_name:
        headers.append((b"authorization", b"Bearer " + by_name[b"x-api-key"]))
    return headers


def get_downstream_headers(reply_headers: Headers) -> Headers:
    headers = ((name.lower(), value) for name, value in reply_headers)
    return [pair for pair in headers if pair[0] not in _NOT_DOWNSTREAM and not pair[0].startswith(_RESERVED_PREFIXES)]
