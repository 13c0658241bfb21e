import pytest

from evenhand.pipeline import failures


@pytest.fixture(autouse=True)
def raise_stage_failures(request, monkeypatch):
    """The planner fails open, which would hide a bug from a test that expects no change."""

    def raise_error(error):
        raise error

    if "caplog" not in request.fixturenames:
        monkeypatch.setattr(failures, "log_failure", raise_error)
