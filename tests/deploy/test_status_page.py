import json
import shlex
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from evenhand.monitoring.fpr_scale import FPR_SCALE, get_step_index
from tests.deploy.browser import launch_chromium
from tests.deploy.programs import make_bearer_header
from tests.deploy.traffic import make_biased_handler, make_chunk, make_request, send_traffic
from tests.support.chats import QUESTION, RECORD, TABLE, make_plain_request, post_chat
from tests.support.servers import Upstream, run_proxy, wait_until

KEY, METRICS_KEY, LOG_KEY = "app-key", "metrics-key", "log-key"
PHONE = {"width": 390, "height": 700}
MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
CONFLICT_REQUEST = make_request(make_chunk("json"), make_chunk("table"))
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        upstream.handler = make_biased_handler(1, dcr_with_note=0.7, dcr_without_note=0.05)
        yield upstream


@pytest.fixture(scope="module")
def proxy(browser, upstream, tmp_path_factory):
    with run_proxy(
        upstream=upstream.url,
        api_keys=[KEY],
        metrics_key=METRICS_KEY,
        monitor={"control_share": 0.5},
        reader={"recall": 0.8},
        policy={"max_pieces": 5},
        conflict_log={"url": f"sqlite:///{tmp_path_factory.mktemp('page')}/log.db", "key": LOG_KEY},
    ) as proxy:
        send_traffic(proxy.root, KEY, 200, model="large")
        proxy.stats = send_traffic(proxy.root, KEY, 60, model="small")
        yield proxy


@pytest.fixture
def page(browser):
    """Fails the test on a script error or a violation of the content security policy."""
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert not errors


def enter_key(page, key, root=None, field="#key"):
    if root:
        page.goto(root)
    page.fill(field, key)
    page.press(field, "Enter")


def inspect_request(page, body):
    page.fill("#request", body if isinstance(body, str) else json.dumps(body))
    page.click("#submit")


def test_figures_need_valid_key(page, proxy):
    page.goto(proxy.root)
    expect(page.locator("#state")).to_have_text("Locked")
    for key, message in (("wrong", "did not accept"), ("“quoted”", "cannot be sent")):
        enter_key(page, key)
        expect(page.locator("#key-error")).to_contain_text(message)
    assert "large" not in page.content()
    enter_key(page, f" {KEY} ")
    expect(page.locator("#figures")).to_be_visible()
    expect(page.locator("#unlock")).to_be_hidden()


def test_page_uses_only_own_origin_and_stores_no_key(page, proxy):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    enter_key(page, KEY, proxy.root)
    expect(page.locator("#state")).to_have_text("Live")
    assert all(url.startswith(f"{proxy.root}/") for url in urls)
    assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]
    policy = httpx.get(proxy.root).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy


@pytest.mark.parametrize("model", ["", "small"])
def test_figures_equal_stats(page, proxy, model):
    enter_key(page, METRICS_KEY, proxy.root)
    page.select_option("#model", model)
    page.select_option("#arm", "control")
    summary = proxy.stats["models"][model] if model else proxy.stats
    for name in ("treated", "control"):
        arm, view = summary["arms"][name], page.locator(f".arm.{name}")
        shown = [float(text.rstrip("%")) / 100 for text in view.locator(".rate, .excluded b").all_inner_texts()]
        assert shown == pytest.approx([arm["dcr"]["value"], arm["neither_share"], arm["unjudged_share"]], abs=0.00051)
        expect(view).to_contain_text(f"{arm['dcr']['low']:.1%} to {arm['dcr']['high']:.1%} · n = {arm['dcr']['n']}")
    requests = summary["requests"]
    shown = [float(text.partition("%")[0]) / 100 for text in page.locator("#scope dd").all_inner_texts()[:3]]
    expected = [requests["checked"] / requests["total"], requests["with_conflict"] / requests["checked"], 0.8]
    assert shown == pytest.approx(expected, abs=0.00051)

    formats = page.locator("#matrix th[scope=row]").all_inner_texts()
    cells = page.locator("#matrix td").evaluate_all("cells => cells.map(cell => [cell.innerText, cell.className])")
    pairs = [pair for pair in summary["arms"]["control"]["pairs"] if pair["fpr"]]
    assert len(pairs) >= 3
    for pair in pairs:
        a, b, fpr = formats.index(pair["format_a"]), formats.index(pair["format_b"]), pair["fpr"]
        direct = (fpr["value"], fpr["low"], fpr["high"], fpr["n"])
        mirrored = (1 - fpr["value"], 1 - fpr["high"], 1 - fpr["low"], fpr["n"])
        for index, expected in ((a * len(formats) + b, direct), (b * len(formats) + a, mirrored)):
            text, class_name = cells[index]
            shown = text.replace("–", " ").replace("n =", "").split()
            assert tuple(map(float, shown)) == pytest.approx(expected, abs=0.0051)
            assert class_name == f"fpr-{get_step_index(*expected[:3])}"
    expect(page.locator("#legend span")).to_have_text([step.label for step in FPR_SCALE])


def test_inspector_shows_chunk_ids_and_marks_values(page, proxy, upstream):
    request_count = len(upstream.received)
    enter_key(page, KEY, proxy.root)
    inspect_request(
        page, make_plain_request(f"Context:\n[1] {RECORD}\n\n[2] Ferries run daily.\n\n[3]\n{TABLE}\n\n{QUESTION}")
    )
    expect(page.locator("#report mark")).to_have_text(["47 m", "41 m"])
    expect(page.locator("#report .origin")).to_contain_text(["[1]", "[3]"])
    expect(page.locator("#report .excerpt").last).to_contain_text("| Karsk Point | 41 m | 1902 |")
    expect(page.locator("pre .added").last).to_contain_text("47 m")
    assert len(upstream.received) == request_count


@pytest.mark.parametrize(
    ("body", "summary"),
    [
        (CONFLICT_REQUEST | {"evenhand": {"mode": "off"}}, "Not checked: the mode is off"),
        (make_request(*(f"Page {number}." for number in range(6))), "Not checked: it has more chunks"),
        (make_request(make_chunk("json"), make_chunk("table", year=1911)), "No conflict found"),
    ],
)
def test_inspector_distinguishes_unchecked_from_no_conflict(page, proxy, body, summary):
    enter_key(page, KEY, proxy.root)
    inspect_request(page, body)
    expect(page.locator("#report .summary")).to_contain_text(summary)


def test_edit_marks_result_stale_and_example_keeps_request(page, proxy):
    enter_key(page, KEY, proxy.root)
    inspect_request(page, CONFLICT_REQUEST)
    expect(page.locator(".conflict")).to_be_visible()
    expect(page.locator("#report-notice")).to_be_hidden()
    page.fill("#request", "edited")
    expect(page.locator("#report-notice")).to_contain_text("has changed")
    expect(page.locator("#report")).to_have_class("stale")
    page.click("#example")
    expect(page.locator("#report mark")).to_have_text(["1874", "1881"])
    expect(page.locator("#report-notice")).to_contain_text("the example's result")
    expect(page.locator("#request")).to_have_value("edited")


def test_markup_in_evidence_stays_text(page, proxy):
    enter_key(page, KEY, proxy.root)
    inspect_request(page, make_request(f"{make_chunk('text')}\n\nNever paste {MARKUP} here.", make_chunk("table")))
    expect(page.locator("#report .excerpt").first).to_contain_text(MARKUP)
    assert page.locator("#report img").count() == 0
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>any</b>'")


def test_inspector_shows_server_error(page, proxy):
    headers = make_bearer_header(KEY) | {"content-type": "application/json"}
    response = httpx.post(f"{proxy.url}/evenhand/inspect", content="{not json", headers=headers)
    enter_key(page, KEY, proxy.root)
    inspect_request(page, "{not json")
    expect(page.locator("#report .error")).to_have_text(response.json()["error"]["message"])


def test_metrics_key_cannot_inspect(page, proxy):
    enter_key(page, METRICS_KEY, proxy.root)
    page.click("#example")
    expect(page.locator("#key-error")).to_have_text("Inspecting a request needs an API key.")
    enter_key(page, KEY)
    expect(page.locator("#unlock")).to_be_hidden()
    page.click("#submit")
    expect(page.locator(".conflict")).to_be_visible()


def test_log_key_alone_pages_reviews_and_exports(page, proxy):
    enter_key(page, KEY, proxy.root, "#log-key")
    expect(page.locator("#log-error")).to_contain_text("needs conflict_log.key")
    enter_key(page, LOG_KEY, field="#log-key")
    page.locator(".pair summary").first.click()
    expect(page.locator(".entry")).to_have_count(10)
    page.click(".pair .more")
    expect(page.locator(".entry").nth(10)).to_be_visible()
    page.get_by_text("False alarm").first.click()
    expect(page.locator(".entry").first).to_contain_text("Dismissed")
    with page.expect_download() as download:
        page.click("#log-export")
    assert json.loads(download.value.path().read_text())["conflict"] is False
    page.get_by_text("Undo").click()
    expect(page.locator(".entry").first).not_to_contain_text("Dismissed")


def test_page_fits_phone_without_scrolling_sideways(page, proxy):
    page.set_viewport_size(PHONE)
    enter_key(page, KEY, proxy.root)
    enter_key(page, LOG_KEY, field="#log-key")
    page.locator(".pair summary").first.click()
    page.click("#example")
    expect(page.locator("#report pre")).to_be_visible()
    script = "elements => elements.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML)"
    assert page.locator("html, .card, td").evaluate_all(script) == []


def test_quickstart_request_works_and_outage_is_shown(page):
    page.clock.install()
    page.set_viewport_size(PHONE)
    with ExitStack() as upstream_stack:
        upstream = upstream_stack.enter_context(Upstream())
        with run_proxy(upstream=upstream.url) as proxy:
            page.goto(proxy.root)
            expect(page.locator("#first-request")).to_contain_text('"model":"m"')
            expect(page.locator("#first-request")).to_be_in_viewport(ratio=1)
            expect(page.locator("#scope")).to_contain_text("Not calibratedRun evenhand calibrate")
            command = shlex.split(page.inner_text("#first-request").replace("\\\n", ""))
            assert command[2] == f"{proxy.url}/chat/completions"
            assert post_chat(proxy, json.loads(command[-1])).headers["x-evenhand-conflicts"] == "1"

            upstream_stack.close()
            assert {post_chat(proxy, CONFLICT_REQUEST).status_code for _ in range(5)} == {502}
            page.clock.fast_forward(5000)
            expect(page.locator("#state")).to_have_text("The backend is down")
            expect(page.locator("#outage")).to_contain_text(f"127.0.0.1:{upstream.port}: ")
            expect(page.locator("#outage")).to_contain_text("5 requests failed with status 502")
            expect(page.locator("#pipeline")).to_contain_text("disclose: 1")
            expect(page.locator("#quickstart")).to_be_hidden()
    page.clock.fast_forward(5000)
    expect(page.locator("#state")).to_have_text("The server does not answer")


def test_dcr_drop_shows_its_documents(page, tmp_path):
    settings = {"url": f"sqlite:///{tmp_path}/log.db", "key": LOG_KEY}
    later_request = json.loads(json.dumps(CONFLICT_REQUEST).replace("archive", "new-upload"))
    with (
        Upstream() as upstream,
        run_proxy(upstream=upstream.url, conflict_log=settings) as proxy,
        httpx.Client() as client,
    ):
        for answer, body, count in (("1911 or 1881", CONFLICT_REQUEST, 60), ("1911", later_request, 20)):
            upstream.answer = answer
            for _ in range(count):
                client.post(f"{proxy.url}/chat/completions", json=body)
        wait_until(lambda: proxy.get_metric("evenhand_conflict_log_entries_total") == 80)
        enter_key(page, LOG_KEY, proxy.root, "#log-key")
        expect(page.locator("#drop-summary")).to_contain_text("DCR fell from 100.0% to 0.0% at")
        expect(page.locator("#drop-documents li")).to_have_count(1)
        expect(page.locator("#drop-documents li")).to_contain_text("new-upload")
        expect(page.locator("#drop-documents li")).to_contain_text(": 20")
        assert page.locator("#bars div").evaluate_all("bars => bars.map(bar => bar.className)") == [
            "",
            "",
            "",
            "dropped",
        ]
