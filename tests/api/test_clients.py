"""Real client libraries against default settings, changed only in their base URL."""

import subprocess
import sys
from pathlib import Path

import anthropic
import openai
import pytest
from aiohttp import web

from evenhand.api.app import create_app
from evenhand.config.settings import Settings
from tests.support.chats import BOTH, DOCUMENTS, QUESTION, RECORD, TABLE, make_conflict_request
from tests.support.servers import serve_app, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "conflict.py"
NOTE = b"The sources disagree"


@pytest.fixture(scope="module")
def default_proxy(shared_upstream):
    with serve_app(create_app(Settings(upstream=shared_upstream.url))) as proxy:
        yield proxy


async def run_openai_chat(proxy, stream):
    async with openai.AsyncOpenAI(base_url=proxy.url, api_key="-") as client:
        answer = await client.chat.completions.create(**make_conflict_request(stream=stream))
        if stream:
            return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])
        return answer.choices[0].message.content


async def run_openai_responses(proxy, stream):
    client = openai.OpenAI(base_url=proxy.url, api_key="-")
    answer = client.responses.create(model="m", instructions=DOCUMENTS, input=QUESTION, stream=stream)
    return (list(answer)[-1].response if stream else answer).output_text


async def run_anthropic(proxy, stream):
    client = anthropic.Anthropic(base_url=proxy.root, api_key="-")
    body = {"model": "m", "max_tokens": 99, "system": DOCUMENTS, "messages": [{"role": "user", "content": QUESTION}]}
    if not stream:
        return client.messages.create(**body).content[0].text
    with client.messages.stream(**body) as message_stream:
        return message_stream.get_final_text()


def search() -> str:
    """Search the knowledge base."""
    return DOCUMENTS


async def run_openai_agents(proxy, stream):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool

    agent = Agent(name="Guide", model="m", tools=[function_tool(search)])
    client = openai.AsyncOpenAI(base_url=proxy.url, api_key="-")
    config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
    if not stream:
        return (await Runner.run(agent, QUESTION, run_config=config)).final_output
    result = Runner.run_streamed(agent, QUESTION, run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def run_pydantic_ai(proxy, stream):
    from pydantic_ai import Agent

    agent = Agent("openai:m", instructions=DOCUMENTS)
    if not stream:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return await result.get_output()


async def run_langchain(proxy, stream):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    prompt = ChatPromptTemplate([("system", "Cite by number.\n\nContext:\n{context}"), ("user", "{question}")])
    chain = prompt | ChatOpenAI(model="m", base_url=proxy.url, api_key="-") | StrOutputParser()
    variables = {"context": f"[1] register.md\n{TABLE}\n\n[2] guide.txt\n{RECORD}", "question": QUESTION}
    return "".join(chain.stream(variables)) if stream else chain.invoke(variables)


def create_llamaindex_parts(proxy, **arguments):
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai_like import OpenAILike

    class FixedRetriever(BaseRetriever):
        def _retrieve(self, _):
            texts = enumerate((RECORD, TABLE))
            return [
                NodeWithScore(node=TextNode(text=text, metadata={"file_name": f"{index}.md"})) for index, text in texts
            ]

    return {"retriever": FixedRetriever(), "llm": OpenAILike(model="m", api_base=proxy.url, api_key="-", **arguments)}


async def run_llamaindex(proxy, stream):
    from llama_index.core.query_engine import RetrieverQueryEngine

    return str(RetrieverQueryEngine.from_args(**create_llamaindex_parts(proxy), streaming=stream).query(QUESTION))


async def run_llamaindex_citations(proxy, stream):
    from llama_index.core.query_engine import CitationQueryEngine

    parts = create_llamaindex_parts(proxy, is_chat_model=True)
    return str(CitationQueryEngine.from_args(None, **parts, streaming=stream).query(QUESTION))


@pytest.mark.parametrize(
    ("run_client", "expected_path"),
    [
        (run_openai_chat, "/v1/chat/completions"),
        (run_openai_responses, "/v1/responses"),
        (run_anthropic, "/v1/messages"),
        (run_openai_agents, "/v1/responses"),
        (run_pydantic_ai, "/v1/responses"),
        (run_langchain, "/v1/chat/completions"),
        (run_llamaindex, "/v1/completions"),
        (run_llamaindex_citations, "/v1/chat/completions"),
    ],
)
async def test_client_gets_note_and_is_counted(default_proxy, upstream, monkeypatch, run_client, expected_path, stream):
    async def handle_request(request):
        """A scripted model cannot detect, so the detector's calls fail and the rules' result stands."""
        raw = await request.read()
        upstream.has_tool_call = b'"search"' in raw and b"function_call_output" not in raw
        if upstream.has_tool_call or NOTE in raw:
            return await upstream.send_answer(request)
        return web.Response(status=404)

    def count_answers():
        return default_proxy.get_metric("evenhand_answers_total", outcome="both")

    monkeypatch.setenv("OPENAI_BASE_URL", default_proxy.url)
    monkeypatch.setenv("OPENAI_API_KEY", "-")
    upstream.answer, upstream.handler, initial_count = BOTH, handle_request, count_answers()
    assert await run_client(default_proxy, stream) == BOTH
    generation = upstream.received[-1]
    assert (generation.path, bool(generation.json.get("stream"))) == (expected_path, stream)
    assert generation.raw.index(b"47 m") < generation.raw.rindex(b"47 m") and NOTE in generation.raw
    wait_until(lambda: count_answers() == initial_count + 1)


def test_anthropic_sdk_raises_typed_errors(proxy):
    body = make_conflict_request("messages")
    with pytest.raises(anthropic.BadRequestError, match=r"evenhand\.mode") as raised:
        anthropic.Anthropic(base_url=proxy.root, api_key="-").messages.create(
            **body, extra_body={"evenhand": {"mode": 1}}
        )
    assert raised.value.body["type"] == "error"
    with pytest.raises(anthropic.NotFoundError, match="without /v1"):
        anthropic.Anthropic(base_url=proxy.url, api_key="-").messages.create(**body)


def test_example_prints_both_modes(proxy, upstream):
    printed = subprocess.run([sys.executable, EXAMPLE, proxy.url], capture_output=True, text=True, check=True).stdout
    assert "Evenhand off (applied: nothing)" in printed
    assert "Evenhand on (applied: " in printed
    assert printed.count(upstream.answer) == len(upstream.received) == 2


def test_routes_conform_to_openapi_document(start_proxy, tmp_path):
    proxy = start_proxy(api_keys="k1")
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{proxy.root}/openapi.json"),
        *("--header", "Authorization: Bearer k1", "--max-examples", "5", "--seed", "1", "--phases", "fuzzing"),
        # Evidence offsets can fit the schema and still lie outside the message.
        *("--exclude-checks", "positive_data_acceptance"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stdout[-6000:]
