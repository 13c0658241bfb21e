"""The embedded engine's attention against the reference, on random tensors."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

from evenhand.attention.arguments import MAX_SPANS
from evenhand.attention.cache import PagedCache, SequenceContext, count_pages
from evenhand.attention.groups import RebalancingControls, TokenGroup
from evenhand.attention.kernel_decoder import KernelDecoder
from evenhand.attention.rule import LayerScoring
from evenhand.attention.step import ForwardStep
from tests.support import reference

CPU = torch.device("cpu")
HEAD_COUNT, HEAD_SIZE = 4, 16
PLAIN = LayerScoring(HEAD_SIZE**-0.5)
SINKS = torch.linspace(0, 9, HEAD_COUNT)
SIDES = [TokenGroup(((2, 40),)), TokenGroup(((45, 50),))]


class RandomSequence:
    def __init__(self, prompt_length, length, groups, strength=1.0, kv_head_count=2):
        self.prompt_length, self.length, self.groups, self.strength = prompt_length, length, groups, strength
        self.states = [
            torch.randn(length, count, HEAD_SIZE) * 2 for count in (HEAD_COUNT, kv_head_count, kv_head_count)
        ]
        self.context = SequenceContext(groups, RebalancingControls(strength))
        self.outputs = []

    def assert_matches_reference(self, scoring=PLAIN, tolerance=1e-4):
        states = (states.transpose(0, 1) for states in self.states)
        options = scoring._asdict() | {"strength": self.strength}
        expected = reference.compute_attention(*states, self.groups, self.prompt_length - 1, **options)
        torch.testing.assert_close(torch.cat(self.outputs).double(), expected.transpose(0, 1), atol=tolerance, rtol=0)


def run_step(cache, sequences, scoring, chunk_size, kernel_decoder):
    by_context = {sequence.context: sequence for sequence in sequences}
    remaining = {context: sequence.prompt_length - 1 - context.length for context, sequence in by_context.items()}
    chunks = [(context, min(chunk_size, count)) for context, count in remaining.items() if count > 0]
    decoding = [context for context, count in remaining.items() if count <= chunk_size]
    step = ForwardStep(cache, chunks, decoding, CPU, kernel_decoder=kernel_decoder)
    contexts, counts = zip(*step.token_counts, strict=True)
    inputs = [
        [states[positions] for states in by_context[context].states]
        for context, positions in zip(contexts, step.positions.split(counts), strict=True)
    ]
    outputs = step.attend_layer("layer", *map(torch.cat, zip(*inputs, strict=True)), scoring)
    for context, output in zip(contexts, outputs.split(counts), strict=True):
        by_context[context].outputs.append(output)


def run_sequences(sequences, scoring=PLAIN, chunk_size=32, kernel_decoder=None):
    cache = PagedCache()
    while sequences:
        run_step(cache, sequences, scoring, chunk_size, kernel_decoder)
        for sequence in sequences:
            if sequence.context.length == sequence.length:
                assert len(sequence.context.pages) == count_pages(sequence.length)
                cache.free_context(sequence.context)
        sequences = [sequence for sequence in sequences if sequence.context.length < sequence.length]
    assert (cache.pages, cache.page_bytes) == ([], 0)


@st.composite
def generate_layout(draw):
    prompt_length = draw(st.integers(1, 150))
    edges = sorted(draw(st.sets(st.integers(0, prompt_length), max_size=9)))
    spans = [(span, draw(st.integers(0, 3))) for span in pairwise(edges)]
    members = [tuple(span for span, owner in spans if owner == number) for number in (1, 2, 3)]
    groups = [TokenGroup(member, draw(st.floats(0.1, 10))) for member in members if member]
    return prompt_length, prompt_length + draw(st.integers(0, 6)), groups, draw(st.sampled_from([1.0, 0.4]))


SCORINGS = st.builds(
    LayerScoring,
    st.just(0.3),
    st.sampled_from([None, 3.0]),
    st.none() | st.integers(1, 100),
    st.none() | st.just(SINKS),
    st.just(0.5),
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(generate_layout(), min_size=1, max_size=4), SCORINGS, st.sampled_from([1, 2, 4]), st.integers(10, 100))
def test_random_batch_matches_reference(layouts, scoring, kv_head_count, chunk_size):
    torch.manual_seed(0)
    sequences = [RandomSequence(*layout, kv_head_count) for layout in layouts]
    run_sequences(sequences, scoring, chunk_size)
    for sequence in sequences:
        sequence.assert_matches_reference(scoring)


def test_kernel_decoder_matches_reference(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.delattr(ForwardStep, "_torch_decoder")
    sequences = [RandomSequence(64, 66, SIDES), RandomSequence(9, 10, ()), RandomSequence(55, 57, SIDES, 0.5)]
    scoring = LayerScoring(0.3, 3.0, 40, SINKS)
    run_sequences(sequences, scoring, kernel_decoder=KernelDecoder(CPU))
    for sequence in sequences:
        sequence.assert_matches_reference(scoring)


def test_span_count_above_kernel_limit_uses_torch():
    torch.manual_seed(0)
    sequence = RandomSequence(300, 301, [TokenGroup(((index, index + 1),)) for index in range(MAX_SPANS + 1)])
    run_sequences([sequence], kernel_decoder=KernelDecoder(CPU))
    sequence.assert_matches_reference()


def test_group_mass_below_float32_range():
    torch.manual_seed(0)
    sequence = RandomSequence(60, 62, SIDES)
    query, key, _ = sequence.states
    query[..., 0] = 10
    key[45:50, :, 0] = -100
    run_sequences([sequence])
    sequence.assert_matches_reference()


def test_overflow_stays_in_its_sequence():
    torch.manual_seed(0)
    overflowing, normal = RandomSequence(60, 61, SIDES), RandomSequence(60, 140, SIDES)
    for states in overflowing.states:
        states.fill_(torch.nan)
    run_sequences([overflowing, normal])
    normal.assert_matches_reference()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.3), (torch.float16, 0.04)])
def test_half_precision(dtype, tolerance):
    torch.manual_seed(0)
    sequence = RandomSequence(60, 64, SIDES)
    sequence.states = [states.to(dtype) for states in sequence.states]
    run_sequences([sequence])
    sequence.assert_matches_reference(tolerance=tolerance)


@pytest.mark.parametrize("softcap", [None, 3.0])
def test_allocations_are_smaller_than_attention_matrix(softcap):
    length = 2048
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run_sequences([RandomSequence(length, length, SIDES)], LayerScoring(0.3, softcap), chunk_size=64)
    assert 0 < max(event.self_cpu_memory_usage for event in profiler.events()) < length**2
