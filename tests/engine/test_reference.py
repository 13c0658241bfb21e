"""Served float32 logprobs against the float64 reference."""

import asyncio

import pytest
import torch
from transformers import AutoTokenizer

from evenhand.attention.groups import RebalancingControls, TokenGroup
from evenhand.engine.loading import load_model
from evenhand.engine.prompt import TokenizedPrompt
from evenhand.engine.request import parse_chat_request
from evenhand.engine.scheduler import BatchScheduler
from evenhand.engine.sequence import DeltaQueue, GenerationSequence
from evenhand.protocol.spans import AttentionGroup
from tests.engine.chats import (
    CONTENT,
    FIRST,
    OTHER,
    SECOND,
    SIDES,
    THIRD,
    find_span,
    generate_choice,
    get_token_id,
    make_call,
)
from tests.support.reference import ReferenceModel
from tests.support.tiny_models import create_tiny_model

TOLERANCE = 1e-4
MODELS = {
    "llama": ("llama", {}),
    "llama, heads not grouped": ("llama", {"num_key_value_heads": 4}),
    "qwen3": ("qwen3", {}),
    "qwen3, one sliding layer": ("qwen3", {"use_sliding_window": True, "sliding_window": 110, "max_window_layers": 1}),
    "mistral, window splits a side": ("mistral", {"sliding_window": 110}),
    "gemma2, soft cap, window hides a side": ("gemma2", {"sliding_window": 60}),
    "glm4": ("glm4", {}),
    "gemma4, heads of 512": ("gemma4_text", {"sliding_window": 60}),
    "gpt-oss, sinks": ("gpt_oss", {"sliding_window": 60}),
    "lfm2, convolution layers": ("lfm2", {}),
    "qwen3.5, linear attention": ("qwen3_5_text", {}),
    "nemotron-h, mamba": ("nemotron_h", {}),
    "deepseek, latent attention": ("deepseek_v3", {}),
}
WEIGHTED = (
    AttentionGroup((find_span(FIRST), find_span(THIRD)), 3.0),
    AttentionGroup((find_span(OTHER),), 0.5),
    AttentionGroup((find_span(SECOND),)),
)


class ReferenceChecker:
    """Compares answers with the reference, and finds the token spans without the product's code."""

    def __init__(self, name):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.reference = ReferenceModel(name)

    def tokenize_prompt(self, content, groups, response_prefix=""):
        messages = [{"role": "user", "content": content}]
        text = (
            self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + response_prefix
        )
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        shift = text.index(content)

        def find_spans(group):
            return [
                (index, index + 1)
                for index, (start, end) in enumerate(encoded.offset_mapping)
                if any(start < s.end + shift and end > s.start + shift for s in group.spans)
            ]

        return encoded.input_ids, [(find_spans(group), group.weight) for group in groups]

    def measure_error(self, served, groups, content=CONTENT, response_prefix=""):
        entries = served["logprobs"]["content"]
        assert len(entries) >= 4
        prompt, token_groups = self.tokenize_prompt(content, groups, response_prefix)
        logprobs = self.reference.compute_logprobs(
            prompt, [get_token_id(self.tokenizer, entry) for entry in entries], token_groups
        )
        return max(
            abs(candidate["logprob"] - row[get_token_id(self.tokenizer, candidate)].item())
            for entry, row in zip(entries, logprobs, strict=True)
            for candidate in [entry, *entry["top_logprobs"]]
        )


async def generate_answer(backend, groups, content=CONTENT, **parameters):
    parameters = {"max_tokens": 40, "logprobs": True, "top_logprobs": 20, "logit_bias": {"2": -100}} | parameters
    return await generate_choice(backend, content, groups=groups, **parameters)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", MODELS)
async def test_mixed_batch_matches_reference(name, device, start_backend, tmp_path, record_property):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    architecture, config = MODELS[name]
    model_directory = create_tiny_model(tmp_path, architecture, **config)
    backend, checker = (
        await start_backend(model_directory, device=device, dtype="float32"),
        ReferenceChecker(model_directory),
    )
    assert (backend._runtime.loaded.kernel_decoder is not None) == (device == "cuda")
    cases = [(), SIDES, WEIGHTED]
    answers = await asyncio.gather(*(generate_answer(backend, groups, max_tokens=12) for groups in cases))
    error = max(checker.measure_error(answer, groups) for answer, groups in zip(answers, cases, strict=True))
    record_property("error", error)
    assert error < TOLERANCE
    assert checker.measure_error(answers[1], ()) > 100 * TOLERANCE


async def test_page_reuse_matches_reference(start_backend, model_directory):
    """More requests than slots, with prompts of several chunks, so that pages are freed, moved and used again."""
    backend, checker = await start_backend(model_directory, max_batch=3), ReferenceChecker(model_directory)
    contents = [CONTENT + " And the tower?" * (37 * index % 150) for index in range(8)]
    cases = [(content, [SIDES, (), WEIGHTED][index % 3], 5 + 11 * index % 30) for index, content in enumerate(contents)]
    answers = await asyncio.gather(
        *(generate_answer(backend, groups, text, max_tokens=count) for text, groups, count in cases)
    )
    for answer, (content, groups, _) in zip(answers, cases, strict=True):
        assert checker.measure_error(answer, groups, content) < TOLERANCE


async def test_controls_match_reference(model_directory):
    loaded, checker = load_model(str(model_directory), "float32", "cpu", None), ReferenceChecker(model_directory)
    prompt_ids, groups = checker.tokenize_prompt(CONTENT, SIDES)
    prompt = TokenizedPrompt(prompt_ids, tuple(TokenGroup(tuple(spans), weight) for spans, weight in groups))
    body = {"messages": [{"role": "user", "content": ""}], "max_tokens": 4, "logprobs": True, "logit_bias": {"77": 100}}
    request = parse_chat_request(body, loaded.model.generation_config, loaded.model.config.vocab_size)
    controls = RebalancingControls(0.6, (0.5, 1), ((prompt_ids[-1], 77, 77),))
    scheduler, queue = BatchScheduler(loaded, 1, 0), DeltaQueue()
    scheduler.submit_sequences([GenerationSequence(loaded, request, prompt._replace(controls=controls), 0, queue)])
    logprobs = [(await queue.get()).logprobs[0]["logprob"] for _ in range(4)]
    await scheduler.aclose()
    expected = checker.reference.compute_logprobs(prompt_ids, [77] * 4, groups, controls)[:, 77]
    assert logprobs == pytest.approx(expected.tolist(), abs=TOLERANCE)


async def test_response_prefix_is_part_of_prompt(backend, model_directory):
    response_prefix = "The sources disagree:"
    assert (
        ReferenceChecker(model_directory).measure_error(
            await generate_answer(backend, SIDES, response_prefix=response_prefix),
            SIDES,
            response_prefix=response_prefix,
        )
        < TOLERANCE
    )


async def test_measured_attention_matches_reference(backend, model_directory):
    checker = ReferenceChecker(model_directory)
    prompt, groups = checker.tokenize_prompt(CONTENT, SIDES)
    checker.reference.compute_logprobs(prompt, [0])
    closing = len(checker.tokenizer.encode("<|im_end|>\n<|im_start|>assistant\n"))
    weights = torch.cat(checker.reference.weights)[:, -closing:].mean(1)
    members = [weights[:, [start for start, _ in spans]] for spans, _ in groups]
    masses, means = [member.sum(-1) for member in members], [member.mean(-1) for member in members]

    measured = await backend.measure_attention(make_call(groups=SIDES))
    for group, member, mass, mean in zip(measured, members, masses, means, strict=True):
        columns = [mass, mean, mass / sum(masses), mean / sum(means)]
        assert group == pytest.approx((member.shape[1], *(column.mean().item() for column in columns)), rel=1e-4)


@pytest.mark.model
async def test_pretrained_model_matches_reference(start_backend, record_property):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    backend, checker = await start_backend(name, dtype="float32"), ReferenceChecker(name)
    answer = await generate_answer(backend, SIDES, max_tokens=16, top_logprobs=5)
    error = checker.measure_error(answer, SIDES)
    record_property("error", error)
    assert error < TOLERANCE
    assert checker.measure_error(answer, ()) > 100 * TOLERANCE
