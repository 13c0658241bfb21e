"""The detector behind a real proxy, with a scripted model."""

import asyncio

import httpx
import pytest
from aiohttp import web

from evenhand.detection.model import prompts
from evenhand_normalizers.text import estimate_token_count
from tests.detection.model.scripted_model import ScriptedModel
from tests.support.chats import make_conflict_request, make_plain_request, post_chat
from tests.support.servers import Upstream, run_proxy, wait_until

QUESTION = "How long may I keep a book?"
FIRST = "Members may keep a book for three weeks."
SECOND = "Books are due back after 14 days."
UNRELATED = "The reading room has forty seats."
ANSWERS = {"three weeks": "three weeks", "14 days": "14 days"}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(upstream):
    settings = {"options": {"detect": "reader"}, "reader": {"deadline": 2}, "pass_credentials": True}
    with run_proxy(upstream=upstream.url, **settings) as server:
        yield server


@pytest.fixture
def model(upstream):
    upstream.reset_script()
    upstream.handler = ScriptedModel(dict(ANSWERS))
    return upstream.handler


def make_request(*texts, question=QUESTION, dates=("", "", ""), **fields):
    documents = "".join(
        f'<document source="{index}.md" date="{dates[min(index, 2)]}">\n{text}\n</document>\n'
        for index, text in enumerate(texts)
    )
    return make_plain_request(f"{documents}\n{question}", evenhand={"report": True}, **fields)


def get_report(proxy, body, **arguments):
    return post_chat(proxy, body, **arguments).json()["evenhand"]


def list_values(conflicts):
    return [[side["value"] for side in conflict["sides"]] for conflict in conflicts]


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_prose_conflict_is_noted_with_quotations(proxy, model, has_logprobs):
    model.has_logprobs = has_logprobs
    report = get_report(proxy, make_request(FIRST, UNRELATED, SECOND))
    [conflict] = report["conflicts"]
    assert [(side["value"], side["evidence"], side["quote"]) for side in conflict["sides"]] == [
        ("three weeks", [0], FIRST),
        ("14 days", [2], SECOND),
    ]
    assert (conflict["detector"], conflict["kind"]) == ("reader", "contradiction")
    assert report["note"] in model.bodies[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("verdict", ["Same subject: no", "Same subject: yes\nSame value: yes", "I cannot say."])
def test_rejected_candidate_gets_no_note(proxy, model, verdict):
    model.verdict = verdict
    report = get_report(proxy, make_request(FIRST, SECOND))
    assert (report["conflicts"], report["note"], report["fallbacks"]) == ([], None, [])


@pytest.mark.parametrize("answers", [{"three weeks": "three weeks"}, {**ANSWERS, "14 days": "15 days"}])
def test_one_quotable_answer_needs_no_second_round(proxy, model, answers):
    model.answers = answers
    assert get_report(proxy, make_request(FIRST, SECOND))["conflicts"] == []
    assert model.get_contents(prompts.COMPARISON_PROMPT) == []


def test_equal_values_form_one_side(proxy, model):
    model.answers["21 days"] = "21 days"
    report = get_report(proxy, make_request(FIRST, SECOND, "A loan lasts 21 days."))
    assert [side["evidence"] for side in report["conflicts"][0]["sides"]] == [[0, 2], [1]]


def test_three_values_form_one_conflict(proxy, model):
    model.answers["5 days"] = "5 days"
    report = get_report(proxy, make_request(FIRST, SECOND, "A loan lasts 5 days."))
    assert list_values(report["conflicts"]) == [["three weeks", "14 days", "5 days"]]


@pytest.mark.parametrize(("current", "dates"), [("B", ("", "", "")), ("unknown", ("2019-01-01", "2025-01-01", ""))])
def test_outdated_conflict_lists_the_current_value_first(proxy, model, current, dates):
    model.verdict = f"Same subject: yes\nSame value: no\nCurrent: {current}"
    report = get_report(proxy, make_request(FIRST, SECOND, dates=dates))
    assert report["conflicts"][0]["kind"] == "outdated"
    assert report["note"].index("14 days") < report["note"].index("three weeks")


def test_note_is_in_the_language_of_the_question(proxy, model):
    model.language = "German"
    assert "Übersetzt" in get_report(proxy, make_request(FIRST, SECOND, question="Wie lange gilt das?"))["note"]


def test_note_stays_english_if_the_model_is_unsure_of_the_language(proxy, model):
    model.language, model.probability = "German", 0.96
    assert "The sources disagree" in get_report(proxy, make_request(FIRST, SECOND))["note"]


def test_model_can_reject_a_finding_of_the_rules(proxy, model):
    body = make_conflict_request(evenhand={"report": True})
    model.answers = {"41 m": "41 m", "47 m": "47 m"}
    assert list_values(get_report(proxy, body)["conflicts"]) == [["41 m", "47 m"]]
    model.verdict, model.probability = "Same subject: no", 0.9999
    assert get_report(proxy, body)["conflicts"] == []


def test_calls_keep_credentials_and_cache_salt_and_disable_thinking(proxy, upstream, model):
    get_report(proxy, make_request(FIRST, SECOND, cache_salt="tenant"), headers={"Authorization": "Bearer key"})
    assert len(upstream.received) == 5
    for request in upstream.received[:-1]:
        assert (request.headers["authorization"], request.json["cache_salt"]) == ("Bearer key", "tenant")
        assert request.json["chat_template_kwargs"] == {"enable_thinking": False}


def test_prompts_show_source_date_and_earlier_turns(proxy, model):
    body = make_request(FIRST, SECOND, question="And for how long?", dates=("2020-02-02", "", ""))
    body["messages"][:0] = [{"role": "user", "content": "Can I borrow books?"}, {"role": "assistant", "content": "Yes"}]
    get_report(proxy, body)
    [content] = [content for content in model.get_contents(prompts.READING_PROMPT) if FIRST in content]
    assert all(text in content for text in ("0.md", "2020-02-02", "Can I borrow books?", "And for how long?"))


def test_large_request_is_read_within_the_token_budget(proxy, model):
    filler = " ".join(f"Shelf {number} holds the atlases of region {number}." for number in range(60))
    texts = [f"Page {index}. {filler}" for index in range(40)]
    texts[7], texts[31] = f"{filler} {FIRST} {filler}", f"{filler}\n# Returns\n{SECOND}"
    body = make_request(*texts)
    report = httpx.post(f"{proxy.url}/evenhand/inspect", json=body, timeout=60).json()
    assert list_values(report["conflicts"]) == [["three weeks", "14 days"]]
    assert sum(map(estimate_token_count, model.get_contents(prompts.READING_PROMPT))) < 2000
    assert "# Returns" in model.get_contents(prompts.COMPARISON_PROMPT)[0]


def test_first_round_is_concurrent(proxy, upstream, model):
    barrier = asyncio.Barrier(4)

    async def wait_for_the_round(request):
        if len(upstream.received) <= 4:
            await barrier.wait()
        return await model(request)

    upstream.handler = wait_for_the_round
    assert get_report(proxy, make_request(FIRST, UNRELATED, SECOND))["conflicts"]


@pytest.mark.parametrize(
    ("failure", "fallback"), [("stall", "reader_timeout"), (429, "reader_overloaded"), ("prose", "reader_failed")]
)
def test_failure_falls_back_to_the_rules_and_says_so(proxy, upstream, model, failure, fallback):
    async def fail_detection(request):
        if failure != "prose" and (await request.json())["messages"][0]["role"] == "system":
            return await asyncio.sleep(60) if failure == "stall" else web.json_response({}, status=failure)
        return await upstream.send_answer(request)

    upstream.handler = fail_detection
    response = post_chat(proxy, make_conflict_request())
    assert (response.headers["x-evenhand-conflicts"], response.headers["x-evenhand-skipped"]) == ("1", fallback)


def test_calls_stop_when_the_client_disconnects(proxy, upstream, model):
    upstream.handler = lambda _: asyncio.sleep(60)
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{proxy.url}/chat/completions", json=make_request(FIRST, SECOND), timeout=0.7)
    wait_until(lambda: len(upstream.received) == 3 and all(request.cancelled for request in upstream.received))


def test_paraphrased_yes_or_no_is_quoted_as_its_sentence(proxy, model):
    allowed, banned = "Members may renew a book online.", "Loans cannot be renewed."
    model.answers = {allowed: "Yes", banned: "no way"}
    body = make_request(f"We open at nine. {allowed}", f"{UNRELATED} {banned}", question="Can I renew a loan?")
    assert list_values(get_report(proxy, body)["conflicts"]) == [[allowed, banned]]


@pytest.mark.parametrize(("latest", "conflict_count"), [("yes", 1), ("no", 0)])
def test_answers_for_two_years_conflict_only_if_the_latest_is_asked_for(proxy, model, latest, conflict_count):
    model.descriptions, model.verdict = "A: loan period in 2019\nB: loan period in 2025", "Same subject: no"
    model.latest = latest
    assert len(get_report(proxy, make_request(FIRST, SECOND))["conflicts"]) == conflict_count
