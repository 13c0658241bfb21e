"""Headless Chromium that can reach loopback only. `python -m tests.deploy.browser` regenerates docs/status.png."""

import tempfile
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.deploy.programs import ROOT, find_program
from tests.deploy.traffic import make_biased_handler, send_traffic
from tests.support.servers import Upstream, run_proxy

# Playwright itself disables background networking, component updates and sync.
_OFFLINE_FLAGS = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=_OFFLINE_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_demo_page():
    """Yield the status page of a proxy whose scripted upstream became more one-sided."""
    with (
        Upstream() as upstream,
        tempfile.TemporaryDirectory() as directory,
        run_proxy(
            models={"scripted": {"upstream": upstream.url}},
            monitor={"control_share": 0.3},
            conflict_log={"url": f"sqlite:///{directory}/conflicts.db", "key": "log-key"},
        ) as proxy,
        launch_chromium() as browser,
    ):
        for seed, (request_count, dcr) in enumerate(((1300, 0.9), (400, 0.3))):
            upstream.handler = make_biased_handler(seed, dcr_with_note=dcr)
            send_traffic(proxy.root, "none", request_count, seed=seed, model="scripted")
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        page.goto(proxy.root)
        page.fill("#log-key", "log-key")
        page.press("#log-key", "Enter")
        page.click("#example")
        for selector in ("#report pre", "#drop-documents li"):
            page.wait_for_selector(selector)
        yield page


if __name__ == "__main__":
    with open_demo_page() as demo_page:
        demo_page.screenshot(path=ROOT / "docs/status.png", full_page=True)
