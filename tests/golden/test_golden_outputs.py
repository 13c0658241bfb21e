"""Outputs that clients and dashboards parse. After an intended change: `pytest tests/golden --inline-snapshot=fix`."""

import json
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
from inline_snapshot import external_file
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chats import BOTH, make_conflict_request, post_chat
from tests.support.servers import Upstream, run_proxy, wait_until

DIRECTORY = Path(__file__).parent
SAMPLES = json.loads((DIRECTORY / "requests.json").read_bytes())


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    # Each of these settings enables metrics of its own.
    settings = {
        "conflict_log": {"url": f"sqlite:///{directory}/log.db"},
        "capture": {"folder": directory / "captures"},
        "reader": {"recall": 0.5},
    }
    with Upstream() as upstream, run_proxy(upstream=upstream.url, upstream_model="m", **settings) as proxy:
        upstream.answer = BOTH
        yield proxy


@pytest.mark.parametrize("name", SAMPLES)
def test_report_matches_golden_file(proxy, name):
    sample = SAMPLES[name]
    response = post_chat(proxy, sample["body"], "evenhand/inspect", params={"route": sample["route"]})
    assert response.raise_for_status().json() == external_file(DIRECTORY / "reports" / f"{name}.json")


def test_metric_names_and_labels_match_golden_file(proxy):
    post_chat(proxy, make_conflict_request()).raise_for_status()
    wait_until(lambda: proxy.get_metric("evenhand_answers_total"))
    labels = defaultdict(set)
    for family in text_string_to_metric_families(httpx.get(f"{proxy.root}/metrics").text):
        if family.name.startswith("evenhand_"):
            labels[f"{family.name} ({family.type})"].update(*(sample.labels for sample in family.samples))
    actual = {name: " ".join(sorted(names)) for name, names in sorted(labels.items())}
    assert actual == external_file(DIRECTORY / "metrics.json")


def test_openapi_document_matches_golden_file(proxy):
    document = httpx.get(f"{proxy.root}/openapi.json").json()
    del document["info"]["version"]
    assert document == external_file(DIRECTORY / "openapi.json")
