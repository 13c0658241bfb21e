from contextlib import AsyncExitStack

import pytest
from aiohttp import web


@pytest.fixture
async def exit_stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(exit_stack):
    """Serve every method and path with one aiohttp handler, in the test's event loop. Returns the base URL."""

    async def start_server(handler):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.05)
        await runner.setup()
        exit_stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    return start_server


@pytest.fixture
def close_later(exit_stack):
    def close_later(backend):
        exit_stack.push_async_callback(backend.aclose)
        return backend

    return close_later
