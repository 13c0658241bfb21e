import asyncio
import json
import shutil
import stat
import time

import pytest

from evenhand.config.monitoring import CaptureSettings
from evenhand.errors import SetupError
from evenhand.monitoring.capture import RequestCapture, list_segments
from evenhand.pipeline.plan import Plan
from tests.monitoring.samples import get_counts, make_plan
from tests.support.chats import make_plain_request

PLAN = make_plan()


def make_body(text="hello"):
    return make_plain_request(text, user="user-1", api_key="secret")


async def capture_bodies(bodies, plan=PLAN, registry=None, **settings):
    capture = RequestCapture(CaptureSettings(**{"rate": 1} | settings), registry)
    await capture.start()
    for body in bodies:
        capture.submit_request(body, plan)
        while not capture._queue.empty():  # noqa: ASYNC110
            await asyncio.sleep(0)
    await capture.aclose()


def read_records(directory):
    return [json.loads(line) for path in list_segments(directory) for line in path.read_text().splitlines()]


async def test_capture_is_off_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await capture_bodies([make_body()])
    assert not list(tmp_path.iterdir())


async def test_record_is_private_and_holds_only_the_prompt(tmp_path):
    directory = tmp_path / "captures"
    await capture_bodies([make_body()], folder=directory)
    (record,) = read_records(directory)
    assert record.pop("time") == pytest.approx(time.time(), abs=60)
    assert record == {"evenhand_capture": 1, "request": {"messages": make_body()["messages"]}, "marks": None}
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert stat.S_IMODE(list_segments(directory)[0].stat().st_mode) == 0o600


async def test_request_without_evidence_is_skipped(tmp_path):
    await capture_bodies([make_body()], Plan({}), folder=tmp_path)
    assert read_records(tmp_path) == []


async def test_rate_samples_requests(tmp_path):
    await capture_bodies([make_body()] * 600, folder=tmp_path, rate=0.1)
    assert 20 < len(read_records(tmp_path)) < 110


async def test_size_limit_deletes_oldest_segments(tmp_path, registry):
    bodies = [make_body("x" * 30_000), *(make_body(f"{index:0500}") for index in range(100))]
    await capture_bodies(bodies, registry=registry, folder=tmp_path, max_megabytes=0.02)
    assert 15_000 < sum(path.stat().st_size for path in list_segments(tmp_path)) <= 20_000
    assert int(read_records(tmp_path)[-1]["request"]["messages"][0]["content"]) == 99
    assert get_counts(registry, "captures") == {("written",): 100, ("dropped",): 1}


async def test_age_limit_deletes_only_segments_without_traffic(tmp_path):
    (tmp_path / "notes.jsonl").write_text("unrelated")
    (tmp_path / f"capture-{time.time_ns()}-ab.jsonl").write_text("{}\n")
    capture = RequestCapture(CaptureSettings(folder=tmp_path, max_age_days=0.2 / 86400))
    await capture.start()
    async with asyncio.timeout(10):
        while list_segments(tmp_path):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    await capture.aclose()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.jsonl"]


async def test_burst_is_dropped_and_counted(tmp_path, registry):
    capture = RequestCapture(CaptureSettings(folder=tmp_path, rate=1), registry)
    await capture.start()
    for _ in range(100):
        capture.submit_request(make_body(), PLAN)
    await capture.aclose()
    assert 0 < get_counts(registry, "captures")["dropped",] == 100 - len(read_records(tmp_path))


async def test_removed_directory_is_recreated_and_counted(tmp_path, registry):
    directory = tmp_path / "captures"
    capture = RequestCapture(CaptureSettings(folder=directory, rate=1), registry)
    await capture.start()
    shutil.rmtree(directory)
    capture.submit_request(make_body(), PLAN)
    await capture.aclose()
    assert len(read_records(directory)) == 1
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert get_counts(registry, "capture_recoveries") == {(): 1}


async def test_unusable_directory_fails_start(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(SetupError, match="Cannot capture"):
        await RequestCapture(CaptureSettings(folder=tmp_path / "file" / "below")).start()
