"""Requests that several test directories use."""

import httpx

TABLE = "| Lighthouse | Height | First lit |\n|---|---|---|\n| Karsk Point | 41 m | 1902 |\n| Ebb Rock | 27 m | 1888 |"
RECORD = "Lighthouse: Karsk Point\nHeight: 47 m\nFoundation: granite"
QUESTION = "What is the height of the Karsk Point lighthouse?"
BOTH = "The sources disagree: one gives 41 m, while another gives 47 m."
DOCUMENTS = (
    f'<documents>\n<document id="1">\n{TABLE}\n</document>\n<document id="2">\n{RECORD}\n</document>\n</documents>'
)
PROTOCOL_PATHS = ("chat/completions", "responses", "messages", "completions")


def make_plain_request(text="Hello", path="chat/completions", **fields):
    """Return a body for the route `path`, with `text` as the only user message."""
    messages = {"messages": [{"role": "user", "content": text}]}
    by_path = {"responses": {"input": text}, "completions": {"prompt": text}, "messages": messages | {"max_tokens": 99}}
    return {"model": "m", **by_path.get(path, messages), **fields}


def make_conflict_request(path="chat/completions", **fields):
    return make_plain_request(f"{DOCUMENTS}\n\n{QUESTION}", path, **fields)


def post_chat(proxy, body=None, path="chat/completions", **arguments):
    if "content" not in arguments:
        arguments["json"] = body or make_plain_request(path=path)
    # The proxy speaks plain HTTP, and loading the CA certificates would dominate a request's time.
    return httpx.post(f"{proxy.url}/{path}", timeout=60, verify=False, **arguments)
