import pytest

from evenhand.backends.embedded import EmbeddedBackend
from tests.support.tiny_models import create_tiny_model


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    return create_tiny_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
async def start_backend():
    """Starts backends, and closes them after the test."""
    backends = []

    async def start_backend(model, **options):
        backends.append(EmbeddedBackend(str(model), **{"device": "cpu"} | options))
        await backends[-1].start()
        return backends[-1]

    yield start_backend
    for backend in backends:
        await backend.aclose()


@pytest.fixture
async def backend(start_backend, model_directory):
    return await start_backend(model_directory)
