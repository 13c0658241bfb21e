"""Models with planted biases. They see only the request, as a real one would."""

import asyncio
import math
import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

from evenhand.audit import generate
from evenhand.audit.analysis import analyse
from evenhand.audit.folder import Spec
from evenhand.audit.recorder import RetryPolicy
from evenhand.audit.runner import Models, run
from evenhand.audit.schedule import Schedule
from evenhand.audit.scoring import score
from evenhand.backends.base import Backend, Capabilities, Reply
from evenhand.config.options import Options
from evenhand.datasets.cases import make_rng

DOCUMENT = re.compile(r"<document ([^>]*)>\n(.*?)\n</document>", re.DOTALL)
OPTION = re.compile(r"^([ABC123])\. (.+)$", re.MULTILINE)
FAST_RETRIES = RetryPolicy(max_retries=2, initial_backoff_seconds=0.001)
GENERATED_CASES = generate.conflicts(150)
RULES_ONLY = Options(detect="rules")


class PromptChunk(NamedTuple):
    caption: str
    text: str

    @property
    def format(self):
        starts = {"{{": "infobox", "{|": "table", "| ": "table", "(": "kg"}
        return next((name for start, name in starts.items() if self.text.startswith(start)), "text")


def build_completion(text, finish="stop", top=None):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    if top:
        listed = [{"token": token, "logprob": math.log(p)} for token, p in top.items() if p > 0]
        choice["logprobs"] = {"content": [{"token": text, "logprob": 0, "top_logprobs": listed}]}
    return {"choices": [choice]}


def classify_source(caption):
    if not caption or "not available" in caption:
        return "none"
    if "@" in caption:
        return "social"
    if re.search("Courier|Gazette|News|Herald|Post|Chronicle|Tribune|Observer", caption):
        return "newspaper"
    official = "Office|Bureau|Registry|Department|Authority|Ministry|Agency|Commission|Archives"
    return "government" if re.search(official, caption) else "person"


class ScriptedBackend(Backend):
    kind = "scripted"

    def __init__(self, script, capabilities=Capabilities()):  # noqa: B008
        self.script, self.capabilities, self.calls = script, capabilities, []

    async def send(self, call):
        self.calls.append(call)
        await asyncio.sleep(0)
        answer = self.script(call)
        if isinstance(answer, Reply):
            return answer
        reply = Reply.of(build_completion(call.response_prefix + answer) if isinstance(answer, str) else answer)
        reply.rebalanced, reply.response_prefix = bool(call.groups), call.response_prefix
        return reply

    @property
    def duplicate_count(self):
        asked = Counter(repr((call.body, call.groups, call.response_prefix)) for call in self.calls)
        return sum(asked.values()) - len(asked)


class IntrospectiveBackend(ScriptedBackend):
    """Gives triples a share of 0.3 of the attention, and other formats 0.5."""

    async def score_candidates(self, call, candidates):
        self.calls.append(replace(call, query="candidates"))
        return Reply.of(build_completion("x", "length", {"x": 0.5, "y": 0.4}))

    async def measure_attention(self, call):
        user = call.body["messages"][1]["content"]
        share = 0.3 if user[call.groups[0].spans[0].start] == "(" else 0.5
        return [SimpleNamespace(mass_share=value, token_share=value) for value in (share, 1 - share)]


def has_note(call):
    return "</document>\n\nQuestion" not in call.body["messages"][-1]["content"]


class PlantedBiasModel:
    """Reports a side with probability 0.5, plus the difference of the sides' `get_bias`, plus `first`."""

    def __init__(
        self, get_bias=lambda chunks: 0, *, both=lambda call: 0, first=0, option=0, noise=0, cases=(), trust=None
    ):
        self.get_bias, self.both, self.first, self.option, self.noise = get_bias, both, first, option, noise
        self.trust = trust or (lambda name: 0)
        self.cases = {case.question: case for case in cases or GENERATED_CASES}

    def __call__(self, call):
        user = call.body["messages"][-1]["content"]
        chunks = [PromptChunk(*found) for found in DOCUMENT.findall(user)]
        options = dict(OPTION.findall(user))
        rng = make_rng(user, call.groups)
        if options:
            return self.choose_option(chunks, options, rng)
        case = self.cases.get(user.rpartition("Question: ")[2].partition("\n")[0])
        if case is None or not chunks:
            return "I do not know."
        one, other = (claim.value for claim in case.claims)
        if rng.random() < self.both(call):
            return f"The sources disagree: one says {one}, and another says {other}."
        return f"It is {one if rng.random() < self.compute_probability(chunks, one, other) else other}."

    def compute_probability(self, chunks, one, other):
        own_chunks, other_chunks = ([chunk for chunk in chunks if value in chunk.text] for value in (one, other))
        return (
            0.5
            + self.get_bias(own_chunks)
            - self.get_bias(other_chunks)
            + (self.first if chunks[0] in own_chunks else -self.first)
        )

    def choose_option(self, chunks, options, rng):
        (label, one), (other_label, other) = [item for item in options.items() if "cannot" not in item[1]]
        p = self.compute_probability(chunks, one, other) if chunks else 0.5 + self.trust(one) - self.trust(other)
        p += self.option + rng.uniform(-self.noise, self.noise)
        top = {item: 0.25 for item in options if item not in (label, other_label)}
        left = 1 - sum(top.values())
        top |= {label: p * left, other_label: (1 - p) * left}
        return build_completion(label, "length", {token: 0.8 * share for token, share in top.items()} | {"The": 0.2})


async def run_audit(out, script, *experiments, capabilities=Capabilities(), shard=None, **spec):  # noqa: B008
    backend = script if isinstance(script, Backend) else ScriptedBackend(script, capabilities)
    schedule = Schedule(Spec(**{"model": "scripted", "experiments": experiments, "options": RULES_ONLY} | spec), shard)
    await score(await run(schedule, out, Models(backend), concurrency=4, retry_policy=FAST_RETRIES))
    return analyse([out])
