"""RAG requests whose sources disagree, and a scripted model that answers them with a known bias."""

import json
import random
import re

import httpx
from aiohttp import web

from tests.deploy.programs import make_bearer_header
from tests.support.payloads import make_chat_event, make_completion
from tests.support.servers import open_stream, wait_until

NAMES = ("Alder Quay", "Brindle Head", "Corran Sound", "Dunmere", "Eskdale Point", "Farrow Rock")
FORMATS = {
    "text": "The {name} was built in {year}.",
    "table": "| Name | Built | Height |\n|---|---|---|\n| {name} | {year} | 31 m |",
    "infobox": "{{{{Infobox lighthouse\n| name = {name}\n| built = {year}\n| height = 31 m\n}}}}",
    "kg": "({name}, built, {year})\n({name}, height, 31 m)",
    "json": '{{"name": "{name}", "built": {year}, "height": "31 m"}}',
}
# Each format states its own year, so that the scripted model can tell which is which.
YEARS = {"text": 1874, "table": 1881, "infobox": 1893, "kg": 1902, "json": 1911}
YEAR_WEIGHTS = {"1874": 4, "1881": 1, "1893": 1.2, "1902": 2.5, "1911": 1}


def make_request(*chunks, name="Dunmere lighthouse", model="m", **fields):
    """Each chunk's source is named after its length, so that a format has one source."""
    documents = (
        f'<document id="{number}" source="archive-{len(chunk.replace(name, ""))}.md">\n{chunk}\n</document>'
        for number, chunk in enumerate(chunks, 1)
    )
    content = "\n".join(documents) + f"\n\nQuestion: When was the {name} built?"
    return {"model": model, "messages": [{"role": "user", "content": content}], **fields}


def make_chunk(format_name, name="Dunmere lighthouse", year=None):
    return FORMATS[format_name].format(name=name, year=year or YEARS[format_name])


def make_random_request(rng, model):
    name, stream = f"{rng.choice(NAMES)} lighthouse", rng.random() < 0.3
    if rng.random() < 0.1:
        return {"model": model, "messages": [{"role": "user", "content": "Hello."}], "stream": stream}
    shared_year = 1874 if rng.random() < 0.2 else None
    chunks = [make_chunk(format_name, name, shared_year) for format_name in rng.sample(list(FORMATS), 2)]
    if rng.random() < 0.15:
        chunks.append(chunks[0])
    if rng.random() < 0.2:
        chunks = [text.removesuffix("\n}}") for text in chunks]
    return make_request(*chunks, name=name, model=model, stream=stream)


def make_biased_handler(seed, *, dcr_with_note=0.85, dcr_without_note=0.1):
    """Return an upstream handler that reports both years with the given probabilities."""
    rng = random.Random(seed)

    async def answer_request(request):
        body = json.loads(await request.read())
        prompt = body["messages"][-1]["content"]
        years = sorted(YEAR_WEIGHTS.keys() & re.findall(r"\d{4}", prompt))
        has_note = len(set(re.findall(r"\d{4}", prompt.rpartition("</document>")[2]))) > 1
        if len(years) < 2 or rng.random() < 0.05:
            answer = "Fine."
        elif rng.random() < (dcr_with_note if has_note else dcr_without_note):
            answer = f"One source says {years[0]} and another says {years[1]}."
        else:
            answer = f"It was built in {rng.choices(years, [YEAR_WEIGHTS[year] for year in years])[0]}."
        finish_reason = "length" if rng.random() < 0.02 else "stop"
        if not body.get("stream"):
            return web.json_response(make_completion(answer, finish_reason))
        response = await open_stream(request)
        await response.write(
            make_chat_event({"content": answer}) + make_chat_event({}, finish_reason) + b"data: [DONE]\n\n"
        )
        return response

    return answer_request


def send_traffic(root, key, request_count, *, seed=0, model="m"):
    """Return the proxy's stats once every answer is judged."""
    rng = random.Random(seed)
    with httpx.Client(base_url=root, headers=make_bearer_header(key), timeout=60) as client:
        for _ in range(request_count):
            client.post("/v1/chat/completions", json=make_random_request(rng, model)).raise_for_status()

        def get_final_stats():
            stats = client.get("/v1/evenhand/stats").json()
            return sum(arm["answers"] for arm in stats["arms"].values()) == stats["requests"]["with_conflict"] and stats

        return wait_until(get_final_stats)
