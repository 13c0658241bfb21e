"""Authentication by API key, and the origin checks of a server without keys."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request

from evenhand.config.settings import Settings
from evenhand.errors import Forbidden, Unauthorized

CONFLICTS_PATH = "/v1/evenhand/conflicts"
_PROBE_PATHS = ("/healthz", "/readyz")
_PUBLIC_PATHS = ("/", "/openapi.json")
_METRICS_PATHS = ("/metrics", "/v1/evenhand/stats")
# Nobody can register these names, so they are safe from DNS rebinding.
_LOCAL_HOSTS = ("localhost", "host.docker.internal", "host.containers.internal")


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        self._api_digests = _hash_keys(settings.api_keys)
        self._metrics_digests = _hash_keys([settings.metrics_key])
        self._conflict_log_digests = _hash_keys([settings.conflict_log.key])
        self._public_paths = _PUBLIC_PATHS + (("/metrics",) if settings.public_metrics else ())
        self._allowed_origins = {origin.rstrip("/") for origin in settings.allowed_origins}
        self._allowed_hosts = {*_LOCAL_HOSTS, *(host.lower() for host in settings.allowed_hosts)}
        self._is_on_loopback = settings.is_on_loopback

    def authorize_request(self, path: str, headers: Headers) -> bytes | None:
        """Return the request's key if it is one of `api_keys`. Raise `Unauthorized` or `Forbidden` to refuse it."""
        if path in _PROBE_PATHS:
            return None
        if not self._api_digests:
            self._check_origin(path, headers)
            return None
        api_key = _find_key(headers, self._api_digests)
        if api_key is None and path not in self._public_paths and not self.has_operator_key(path, headers):
            message = "Send a valid API key as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            raise Unauthorized(message, code="invalid_api_key")
        return api_key

    def has_operator_key(self, path: str, headers: Headers) -> bool:
        """Whether the request has `metrics_key` or `conflict_log.key`, and `path` is one that this key opens."""
        if path in _METRICS_PATHS:
            return _find_key(headers, self._metrics_digests) is not None
        return path.startswith(CONFLICTS_PATH) and _find_key(headers, self._conflict_log_digests) is not None

    def _check_origin(self, path: str, headers: Headers) -> None:
        """Refuse cross-site requests from browsers, including those that use DNS rebinding."""
        host = headers.get("host", "localhost").lower()
        if self._is_on_loopback and not self._is_local_host(host):
            raise Forbidden("This server has no API keys and accepts only local host names. Set allowed_hosts.")
        origin = headers.get("origin")
        if origin is None:
            is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/"
        else:
            is_cross_site = origin not in self._allowed_origins and origin.partition("://")[2].lower() != host
        if is_cross_site:
            raise Forbidden("This server has no API keys and refuses cross-site requests. Set allowed_origins.")

    def _is_local_host(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name == "127.0.0.1" or name in self._allowed_hosts or name.endswith(".localhost"):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def identify_caller(request: Request) -> str:
    """Return a digest of the request's key, whichever header carried it, or "" without one. The log stores it."""
    api_key = request.scope["evenhand"].api_key
    keys = [api_key] if api_key else sorted(set(_get_offered_keys(request.headers)))
    return hashlib.sha256(b"\n".join([b"caller", *keys])).hexdigest() if keys else ""


def _get_offered_keys(headers: Headers) -> list[bytes]:
    """Return the credentials in the headers that OpenAI's, Anthropic's and Azure's clients use."""
    by_name = dict(headers.raw)
    scheme, _, token = by_name.get(b"authorization", b"").partition(b" ")
    keys = (token if scheme.lower() == b"bearer" else None, by_name.get(b"x-api-key"), by_name.get(b"api-key"))
    return [key.strip() for key in keys if key]


def _find_key(headers: Headers, known_digests: list[bytes]) -> bytes | None:
    for key in _get_offered_keys(headers):
        digest = hashlib.sha256(key).digest()
        # Every digest is compared, so timing shows neither which key matched nor its length.
        if sum(hmac.compare_digest(digest, known_digest) for known_digest in known_digests):
            return key
    return None


def _hash_keys(keys: Iterable[SecretStr | None]) -> list[bytes]:
    return [hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys if key]
