"""Real clients against a proxy that embeds a tiny model."""

import anthropic
import httpx
import openai
import pytest
from openai.types.responses import Response

from evenhand.backends.embedded import backend
from evenhand.backends.embedded.conversion import convert_to_chat_body
from evenhand.protocol.registry import get_protocol
from tests.support.chats import DOCUMENTS, QUESTION, RECORD, TABLE, make_conflict_request
from tests.support.servers import run_proxy
from tests.support.tiny_models import create_tiny_model

MESSAGES = make_conflict_request()["messages"]
PROMPT = MESSAGES[0]["content"]
BODIES = {
    "chat/completions": {"messages": MESSAGES, "max_tokens": 12},
    "completions": {"prompt": PROMPT, "max_tokens": 12},
    "responses": {"input": PROMPT, "max_output_tokens": 12},
    "messages": {"messages": MESSAGES, "max_tokens": 12},
}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    directory = create_tiny_model(tmp_path_factory.mktemp("served"), max_position_embeddings=1024)
    with run_proxy(model=str(directory), device="cpu") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def client(proxy):
    with openai.OpenAI(base_url=proxy.url, api_key="unused", max_retries=0) as client:
        yield client


def post_request(proxy, path, **fields):
    return httpx.post(f"{proxy.url}/{path}", json={"model": "m", **BODIES[path], **fields}, timeout=60)


@pytest.mark.parametrize("path", BODIES)
def test_rebalancing_changes_answer_and_is_reported(proxy, path):
    answers = []
    for rebalance in ("conflicts", "off"):
        response = post_request(proxy, path, evenhand={"rebalance": rebalance})
        assert ("rebalance" in response.headers["x-evenhand-applied"]) == (rebalance == "conflicts")
        answers += [answer.text for answer in get_protocol(path).parse_answers(response.content, is_streamed=False)]
    assert answers[0] != answers[1]


def test_chat_stream_matches_complete_response(client):
    request = {"model": "m", **BODIES["chat/completions"], "extra_body": {"evenhand": {"disclose": "lead"}}}
    complete = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.choices[0].message.content == complete.choices[0].message.content
    assert streamed.choices[0].message.content.startswith("The sources disagree:")
    assert streamed.usage == complete.usage


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_stream_matches_complete_response(client):
    request = {"model": "m", **BODIES["completions"], "logprobs": 2}
    (complete,) = client.completions.create(**request).choices
    choices = [chunk.choices[0] for chunk in client.completions.create(**request, stream=True)]
    assert "".join(choice.text for choice in choices) == complete.text
    assert [value for choice in choices for value in choice.logprobs.token_logprobs] == complete.logprobs.token_logprobs
    assert choices[-1].finish_reason == complete.finish_reason == "length"


def test_responses_stream_matches_complete_response(proxy, client):
    complete = Response.model_validate(post_request(proxy, "responses").json())
    with client.responses.stream(model="m", **BODIES["responses"]) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type.endswith(".delta")) == complete.output_text
    assert (events[-1].type, events[-1].response.usage) == ("response.incomplete", complete.usage)
    assert (
        complete.output_text
        == client.chat.completions.create(model="m", **BODIES["messages"]).choices[0].message.content
    )


def test_messages_stream_matches_complete_response(proxy):
    sources = [{"type": "text", "media_type": "text/plain", "data": text} for text in (TABLE, RECORD)]
    content = [*({"type": "document", "source": source} for source in sources), {"type": "text", "text": QUESTION}]
    request = {"model": "m", "system": "Be brief.", "messages": [{"role": "user", "content": content}]}
    with anthropic.Anthropic(base_url=proxy.root, api_key="unused", max_retries=0) as client:
        complete = client.messages.create(**request, max_tokens=12)
        with client.messages.stream(**request, max_tokens=12) as stream:
            streamed = stream.get_final_message()
            assert "rebalance" in stream.response.headers["x-evenhand-applied"]
        assert 0 < client.messages.count_tokens(**request).input_tokens <= complete.usage.input_tokens
    assert (streamed.content[0].text, streamed.stop_reason) == (complete.content[0].text, "max_tokens")


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "word " * 2000}], "stream": True}, "context"),
        ("completions", {"prompt": ["a", "b"]}, "`prompt`"),
        ("completions", {"prompt": ""}, "empty"),
        ("completions", {"suffix": "end"}, "`suffix`"),
        ("responses", {"previous_response_id": "resp_1"}, "stored responses"),
        ("responses", {"background": True}, "`background`"),
        ("responses", {"tools": [{"type": "function", "name": "search"}]}, "`tools`"),
        ("responses", {"text": {"format": {"type": "json_object"}}}, "`response_format`"),
        ("messages", {"n": 2}, "`n`"),
    ],
)
def test_unsupported_request_is_rejected_with_its_cause(proxy, path, fields, cause):
    response = post_request(proxy, path, **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


async def run_openai_agents(url, is_streamed):
    from agents import Agent, OpenAIProvider, RunConfig, Runner

    agent = Agent(name="Guide", model="m", instructions=DOCUMENTS)
    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=url, api_key="unused"))
    config = RunConfig(model_provider=provider, tracing_disabled=True)
    if not is_streamed:
        return (await Runner.run(agent, QUESTION, run_config=config)).final_output
    result = Runner.run_streamed(agent, QUESTION, run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def run_pydantic_ai(url, is_streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, instructions=DOCUMENTS)
    if not is_streamed:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return await result.get_output()


async def run_llamaindex(url, is_streamed):
    from llama_index.llms.openai_like import OpenAILike

    llm = OpenAILike(model="m", api_base=url, api_key="unused")
    return list(llm.stream_complete(PROMPT))[-1].text if is_streamed else llm.complete(PROMPT).text


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("run_client", [run_openai_agents, run_pydantic_ai, run_llamaindex])
async def test_framework_gets_rebalanced_answer(proxy, monkeypatch, run_client):
    # A random model never ends an answer, and agent frameworks raise an error for a truncated one.
    stop_early = {"stop": list("etaoinsr"), "max_tokens": 200}
    monkeypatch.setattr(
        backend, "convert_to_chat_body", lambda *arguments: convert_to_chat_body(*arguments) | stop_early
    )
    initial_count = proxy.get_metric("evenhand_rebalance_total", result="applied")
    answers = [await run_client(proxy.url, is_streamed) for is_streamed in (False, True)]
    assert answers[0] == answers[1] != ""
    assert proxy.get_metric("evenhand_rebalance_total", result="applied") == initial_count + 2
