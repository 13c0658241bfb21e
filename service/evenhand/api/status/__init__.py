"""The status page: a static document that fetches all of its data from the API, and so needs no key itself."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse, Response

from evenhand.monitoring.fpr_scale import FPR_SCALE, TEXT_COLOUR

_SCRIPT_NAMES = ("common.js", "figures.js", "conflicts.js", "inspector.js", "main.js")


def create_status_response() -> Response:
    html, policy = _assemble_page()
    headers = {
        "content-security-policy": policy,
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cache-control": "no-cache",
    }
    return HTMLResponse(html, headers=headers)


@cache
def _assemble_page() -> tuple[str, str]:
    """Return the page with its style and scripts inlined, and a content security policy that allows only those."""
    script = "\n".join(map(_read_resource, _SCRIPT_NAMES))
    style, legend = _read_resource("page.css"), ""
    for index, step in enumerate(FPR_SCALE):
        style += f".fpr-{index} {{ background: {step.background}; color: {TEXT_COLOUR}; }}\n"
        legend += f'<span><i class="fpr-{index}"></i>{step.label}</span>'
    html = _read_resource("page.html").replace("<!-- FPR legend -->", legend)
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    policy = (
        "default-src 'none'",
        f"style-src {_compute_csp_hash(style)}",
        f"script-src {_compute_csp_hash(script)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        # The browser then refuses to parse any string as markup, so evidence can only be text.
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
    return html, "; ".join(policy)


def _read_resource(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
