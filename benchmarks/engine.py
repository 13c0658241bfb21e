"""The embedded engine's throughput for concurrent requests, with and without rebalancing, beside eager rebalancing.

The eager baseline is transformers' `generate` with a cache, one request at a time, and an attention function that
builds the weights and scales each group's. Each figure covers whole requests, prefill included, and is the best of
several interleaved rounds. On a CPU the clock is the process's CPU time, with one thread.
"""

import argparse
import asyncio
import random
import tempfile
import time
from functools import partial

import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, LlamaConfig
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import repeat_kv

from evenhand.attention.groups import TokenGroup
from evenhand.engine.loading import load_model
from evenhand.engine.prompt import TokenizedPrompt
from evenhand.engine.request import parse_chat_request
from evenhand.engine.scheduler import BatchScheduler
from evenhand.engine.sequence import DeltaQueue, GenerationSequence
from tests.support.tiny_models import create_tiny_tokenizer

LLAMA_3_2_3B = {
    "vocab_size": 128256,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
}


def save_random_model(directory, device):
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_3_2_3B), dtype=torch.bfloat16)
    model.save_pretrained(directory)
    create_tiny_tokenizer().save_pretrained(directory)
    return directory


def generate_prompt(length, seed):
    """Return random tokens with two groups, which fill most of the prompt."""
    groups = (TokenGroup(((20, length // 2),)), TokenGroup(((length // 2 + 3, length - 20),)))
    return TokenizedPrompt(random.Random(seed).choices(range(10, 300), k=length), groups)


async def run_engine(loaded, prompts, token_count):
    body = {"messages": [{"role": "user", "content": ""}], "temperature": 0, "max_tokens": token_count}
    request = parse_chat_request(body, loaded.model.generation_config, loaded.model.config.vocab_size)
    loaded = loaded._replace(end_token_ids=frozenset())
    scheduler, queue = BatchScheduler(loaded, len(prompts), 0), DeltaQueue()
    scheduler.submit_sequences([GenerationSequence(loaded, request, prompt, 0, queue) for prompt in prompts])
    for _ in range(len(prompts) * token_count):
        if isinstance(delta := await queue.get(), Exception):
            raise delta
    await scheduler.aclose()


class EagerRebalancer:
    def __init__(self, name, device, dtype):
        AttentionInterface.register("eager_rebalancing", self._attend_layer)
        AttentionMaskInterface.register("eager_rebalancing", eager_mask)
        options = {"dtype": dtype, "device_map": device, "attn_implementation": "eager_rebalancing"}
        self._model = AutoModelForCausalLM.from_pretrained(name, **options)
        self._key_ranges = []

    async def run_prompts(self, prompts, token_count):
        for prompt in prompts:
            self._key_ranges = [slice(*group.spans[0]) for group in prompt.groups]
            token_ids = torch.tensor([prompt.ids], device=self._model.device)
            options = {"do_sample": False, "min_new_tokens": token_count, "max_new_tokens": token_count}
            self._model.generate(token_ids, pad_token_id=0, **options).cpu()

    def _attend_layer(self, module, query, key, value, mask, *, scaling, **_):
        key, value = (repeat_kv(states, module.num_key_value_groups) for states in (key, value))
        weights = (query @ key.mT * scaling + mask).softmax(-1, dtype=torch.float32)
        groups = [weights[:, :, -1, key_range] for key_range in self._key_ranges]
        masses = [group.sum(-1, keepdim=True) for group in groups]
        target = (masses[0] + masses[1] + 1e-20) / 2
        for group, mass in zip(groups, masses, strict=True):
            group *= target / (mass + 1e-20)
        return (weights.to(value.dtype) @ value).transpose(1, 2), None


async def compare_throughput(model, options):
    is_cpu = options.device == "cpu"
    clock, dtype = (time.process_time, "float32") if is_cpu else (time.perf_counter, "bfloat16")
    if is_cpu:
        torch.set_num_threads(1)
    eager, loaded = EagerRebalancer(model, options.device, dtype), load_model(model, dtype, options.device, None)
    prompts = [generate_prompt(options.prompt_tokens + seed, seed) for seed in range(options.requests)]
    runs = {
        "Engine, rebalanced": (partial(run_engine, loaded), prompts),
        "Engine, plain": (partial(run_engine, loaded), [prompt._replace(groups=()) for prompt in prompts]),
        # One at a time, its rate does not depend on the number of requests.
        "Eager, rebalanced": (eager.run_prompts, prompts[:2]),
    }
    if loaded.kernel_decoder:
        runs["Engine, rebalanced in torch"] = (partial(run_engine, loaded._replace(kernel_decoder=None)), prompts)
    rates = dict.fromkeys(runs, 0.0)
    for _ in range(options.rounds):
        for name, (run_prompts, batch) in runs.items():
            started = clock()
            await run_prompts(batch, options.tokens)
            rates[name] = max(rates[name], len(batch) * options.tokens / (clock() - started))

    print(f"{vars(options)}, {dtype}, Triton kernel: {loaded.kernel_decoder is not None}\n")
    print("| | New tokens a second | The rebalanced engine against it |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rates['Engine, rebalanced'] / rate:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random-weights", action="store_true", help="use the shape of Llama-3.2-3B, and no download")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--prompt-tokens", type=int, default=224)
    parser.add_argument("--tokens", type=int, default=64, help="new tokens for each request")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        model = save_random_model(directory, options.device) if options.random_weights else options.model
        asyncio.run(compare_throughput(model, options))


if __name__ == "__main__":
    main()
