from contextlib import ExitStack

import pytest

from tests.support.chats import PROTOCOL_PATHS
from tests.support.servers import Upstream, run_proxy


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def shared_proxy(shared_upstream):
    with run_proxy(upstream=shared_upstream.url) as proxy:
        yield proxy


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset_script()
    return shared_upstream


@pytest.fixture
def proxy(shared_proxy, upstream):
    """A proxy that the module's tests share. Tests that read its metrics use `start_proxy`."""
    return shared_proxy


@pytest.fixture
def start_proxy(upstream):
    """Start a proxy with the given settings, by default in front of `upstream`."""
    with ExitStack() as stack:

        def start_with_settings(**settings):
            if not settings.keys() & {"models", "litellm", "upstream"}:
                settings["upstream"] = upstream.url
            return stack.enter_context(run_proxy(**settings))

        yield start_with_settings


@pytest.fixture
def second_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(params=PROTOCOL_PATHS)
def path(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
