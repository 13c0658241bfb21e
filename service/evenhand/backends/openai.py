"""A relay to any OpenAI-compatible server. Bytes pass unchanged and unbuffered."""

from collections.abc import AsyncIterator
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from evenhand.backends.base import Backend, Call, Reply, ServerHealth
from evenhand.errors import SetupError, UpstreamError, UpstreamTimeout
from evenhand.protocol.serialization import encode_json

_TRANSPORT_ERRORS = (aiohttp.ClientError, TimeoutError)


class OpenAIBackend(Backend):
    kind = "openai"

    def __init__(
        self, url: str, *, api_key: str | None = None, timeout: float = 600.0, connect_timeout: float = 5.0
    ) -> None:
        self.url = str(URL(url)).rstrip("/")
        self._api_key = api_key
        self._timeout = aiohttp.ClientTimeout(connect=connect_timeout, sock_read=timeout)
        self._proxy_url = find_proxy_url(url)
        self._session: aiohttp.ClientSession | None = None
        self._failure: str | None = None

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def ready(self) -> bool:
        try:
            reply = await self.send(Call(None, path="models"))
            await reply.read()
        except UpstreamError:
            return False
        return reply.status < 500

    def get_health(self) -> tuple[ServerHealth, ...]:
        return (ServerHealth(urlsplit(self.url).netloc, self._failure),)

    async def send(self, call: Call) -> Reply:
        content = None if call.body is None else call.raw or encode_json(call.body)
        url = f"{self.url}/{call.path}?{call.query}" if call.query else f"{self.url}/{call.path}"
        self._session = self._session or self._create_session()
        try:
            response = await self._session.request(
                call.method or ("GET" if content is None else "POST"),
                URL(url, encoded=True),
                headers=self._build_headers(call),
                data=content,
                allow_redirects=False,
                proxy=self._proxy_url,
            )
        except _TRANSPORT_ERRORS as error:
            raise self._record_failure(error) from None
        self._failure = f"The upstream answered with status {response.status}." if response.status >= 500 else None

        async def aclose() -> None:
            # This closes the connection if the body is unread, which makes the server stop generating.
            response.release()

        return Reply(response.status, response.raw_headers, self._iter_chunks(response), aclose)

    def _create_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # uvicorn, and so vLLM, closes an idle connection after 5 s. Reusing it at that moment fails a request.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            # One client's cookies must never reach the upstream with another's request.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=self._timeout,
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            auto_decompress=False,
        )

    def _build_headers(self, call: Call) -> list[tuple[str, str]]:
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in call.headers]
        headers.append(("accept-encoding", "identity"))
        if call.body is not None:
            headers.append(("content-type", "application/json"))
        if self._api_key:
            headers.append(("authorization", f"Bearer {self._api_key}"))
            if call.path.startswith("messages"):
                headers.append(("x-api-key", self._api_key))
        return headers

    async def _iter_chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        try:
            while chunk := await response.content.readany():
                yield chunk
        except _TRANSPORT_ERRORS as error:
            raise self._record_failure(error) from None

    def _record_failure(self, error: Exception) -> UpstreamError:
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            self._failure = f"Connecting to the upstream timed out after {self._timeout.connect:g} s."
        elif isinstance(error, TimeoutError):
            self._failure = f"The upstream sent nothing within `timeout` ({self._timeout.sock_read:g} s)."
        else:
            route = " through the HTTP proxy" if self._proxy_url else ""
            self._failure = f"The connection to the upstream{route} failed ({type(error).__name__})."
            return UpstreamError(self._failure, code="upstream_failed")
        return UpstreamTimeout(self._failure, code="upstream_timeout")


def find_proxy_url(url: str) -> str | None:
    """Return the proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY select for `url`.

    aiohttp's `trust_env` would repeat this lookup in a thread for every request, and would also read `.netrc`.
    """
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy_url = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy_url or any(proxy_bypass_environment(host, proxies) for host in (parts.netloc, parts.hostname)):
        return None
    if "://" not in proxy_url:
        return f"http://{proxy_url}"
    if not proxy_url.startswith(("http://", "https://")):
        raise SetupError(
            f"The proxy for {parts.netloc} is not an HTTP proxy. Set HTTP(S)_PROXY, or add it to NO_PROXY."
        )
    return proxy_url
