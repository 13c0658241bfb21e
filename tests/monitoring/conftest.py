import pytest
from prometheus_client import CollectorRegistry

from evenhand.config.monitoring import ConflictLogSettings, MonitorSettings
from evenhand.monitoring.monitor import LiveMonitor


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
async def start_monitor(registry):
    monitors = []

    async def start_monitor(llm_judge=None, recall=None, url=None, **settings):
        options = {"llm_judge": llm_judge, "recall": recall, "conflict_log_settings": ConflictLogSettings(url=url)}
        monitors.append(
            LiveMonitor(CollectorRegistry() if monitors else registry, MonitorSettings(**settings), **options)
        )
        await monitors[-1].start(["m"])
        return monitors[-1]

    yield start_monitor
    for monitor in monitors:
        await monitor.aclose()


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg")
    from tests.monitoring.postgres import run_postgres

    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.deploy)])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/log/conflicts.db"
    return request.getfixturevalue("postgres").create_database()
