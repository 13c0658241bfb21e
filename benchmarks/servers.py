"""The servers that the proxy benchmark and the soak test start: a mock model and a bare relay.

python -m benchmarks.servers upstream PORT
python -m benchmarks.servers relay PORT UPSTREAM_URL
"""

import argparse
import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from tests.support.payloads import make_events, make_response

DEFAULT_WORD_COUNT = 100


def serve_mock_model(port):
    """Answer with the request's `user` field, so that a response to another request is detected."""

    async def generate_answer(request):
        body, path = await request.json(), request.match_info["path"]
        text = f"{body.get('user')} One source says 41 m, while another says 47 m."
        if not body.get("stream"):
            await asyncio.sleep(0.02 if body.get("seed") else 0)
            return web.json_response(make_response(path, text))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        word_count = body.get("max_tokens", DEFAULT_WORD_COUNT)
        # The whole answer is the first word, so that the first event identifies the request.
        for event in make_events(path, "ANSWER" + " word" * (word_count - 1)):
            await response.write(event.replace(b"ANSWER", text.encode()))
            await asyncio.sleep(0.002)
        return response

    async def list_models(_):
        return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})

    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/{path:.*}", generate_answer), web.get("/v1/models", list_models)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, handler_cancellation=True)


def serve_bare_relay(port, upstream_url):
    """The proxy's HTTP stack alone: parse the body once and forward the bytes. No keys, limits or metrics."""
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.responses import StreamingResponse
    from starlette.background import BackgroundTask

    @asynccontextmanager
    async def open_session(app):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as app.state.session:
            yield

    app = FastAPI(lifespan=open_session)

    @app.post("/v1/{path:path}")
    async def relay_request(request: Request):
        raw = await request.body()
        is_streamed = json.loads(raw).get("stream")
        response = await app.state.session.post(f"{upstream_url}/{request.path_params['path']}", data=raw)
        if is_streamed:
            return StreamingResponse(response.content.iter_any(), background=BackgroundTask(response.wait_for_close))
        return Response(await response.read(), media_type="application/json")

    uvicorn.run(app, port=port, log_level="warning")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("upstream", "relay"))
    parser.add_argument("port", type=int)
    parser.add_argument("upstream_url", nargs="?", help="of the relay")
    arguments = parser.parse_args()
    if arguments.kind == "upstream":
        serve_mock_model(arguments.port)
    else:
        serve_bare_relay(arguments.port, arguments.upstream_url)


if __name__ == "__main__":
    main()
