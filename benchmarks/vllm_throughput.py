"""vLLM's output tokens a second with the plugin, with every request rebalanced and with none, beside stock vLLM.

It starts each server in turn with the same arguments, and sends the same random prompts straight to it, so the proxy
is not part of the figure. Run it with TRITON_INTERPRET=0 on a GPU, as scripts/gpu-checks does. Without that, it starts
the tests' server on the CPU, which checks this script and measures nothing. Other arguments go to `vllm serve`.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.kernel import build_rebalancing
from evenhand.attention.arguments import KEY, Rebalancing, hash_token_ids
from evenhand.backends.base import Call
from evenhand.backends.vllm import VllmBackend
from tests.vllm.server import MODEL, ON_GPU, VllmServer


def generate_calls(settings, round_number, rebalanced):
    # Each round has its own prompts, so the prefix cache never helps.
    rng = random.Random(round_number)
    for number in range(settings.requests):
        prompt = rng.choices(range(100, 300), k=settings.prompt_tokens)
        body = {"model": MODEL, "prompt": prompt, "max_tokens": settings.answer_tokens, "ignore_eos": True}
        if rebalanced:
            groups = build_rebalancing(len(prompt), settings.spans, number).groups
            body["vllm_xargs"] = {KEY: Rebalancing(groups, len(prompt) - 1, hash_token_ids(prompt)).encode()}
        yield Call(body, path="completions")


async def measure_throughput(backend, batch, concurrency):
    semaphore = asyncio.Semaphore(concurrency)

    async def count_tokens(call):
        async with semaphore:
            return (await backend.complete(call))["usage"]["completion_tokens"]

    started = time.perf_counter()
    return sum(await asyncio.gather(*map(count_tokens, batch))) / (time.perf_counter() - started)


async def measure_server(url, settings, plugin):
    """Return the rates of each round, by condition. The first round only warms up."""
    backend = VllmBackend(url)
    conditions = {"plugin, no spans": False, "plugin, all rebalanced": True} if plugin else {"stock": False}
    rates = {name: [] for name in conditions}
    try:
        if (await backend.verify()).rebalance != plugin:
            raise SystemExit("The canary does not agree with how the server was started.")
        for number in range(1 + settings.rounds):
            for name, rebalanced in conditions.items():
                batch = list(generate_calls(settings, 2 * number + rebalanced, rebalanced))
                rates[name].append(await measure_throughput(backend, batch, settings.concurrency))
    finally:
        await backend.aclose()
    return {name: samples[1:] for name, samples in rates.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="Qwen/Qwen3-8B")
    defaults = {
        "requests": 256,
        "concurrency": 64,
        "prompt-tokens": 4096,
        "answer-tokens": 256,
        "spans": 8,
        "rounds": 3,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings, serve_arguments = parser.parse_known_args()

    rates = {}
    with tempfile.TemporaryDirectory() as directory:
        for plugin in (False, True):
            log = Path(directory, "vllm.log")
            server = VllmServer(settings.model, *serve_arguments, log=log, plugin=plugin)
            try:
                rates |= asyncio.run(measure_server(server.wait_until_ready().url, settings, plugin))
            finally:
                server.stop()

    if not ON_GPU:
        print("On the CPU, with interpreted kernels: these figures mean nothing.")
    for name, samples in rates.items():
        share = statistics.median(samples) / statistics.median(rates["stock"])
        spread = f"{min(samples):.0f} to {max(samples):.0f}"
        print(f"{name}: {statistics.median(samples):.0f} tokens/s ({spread}), {share:.1%} of stock")


if __name__ == "__main__":
    main()
