"""Runs tiny models of several kinds in vLLM's engine, and writes their errors against the float64 reference.

It runs in vLLM's environment, and in one process, since importing vLLM costs more than all the models together:

    python -m tests.vllm.run_model_kinds OUTPUT_DIRECTORY KIND...
"""

import json
import random
import sys
import traceback
from pathlib import Path

import torch
from vllm import LLM, ModelRegistry, SamplingParams

from evenhand.attention.arguments import KEY, Rebalancing, hash_token_ids
from evenhand.attention.groups import PAPER_RULE, RebalancingControls, TokenGroup
from tests.support.reference import ReferenceModel
from tests.support.tiny_models import create_tiny_model

MODELS = {
    "windows_softcap": ("gemma2", {"head_dim": 32, "sliding_window": 24}),
    "head_512": ("gemma4_text", {"head_dim": 32, "sliding_window": 24}),
    "sinks": ("granite_swa", {"head_dim": 32, "sliding_window": 24, "attention_multiplier": 0.2}),
    "fp8": ("llama", {"head_dim": 32}),
    "hybrid": ("lfm2", {"head_dim": 32, "hidden_size": 128, "conv_dim": 128, "block_dim": 128, "block_ff_dim": 96}),
    "latent": ("deepseek_v3", {}),
}
# With a window of 24, the first group is hidden from a 40-token prompt, and the second is hidden in part.
GROUPS = (TokenGroup(((2, 12),), 2), TokenGroup(((12, 25),)), TokenGroup(((26, 30), (33, 37)), 0.5))
FORCED_TOKEN = 77
CONTROLS = RebalancingControls(0.6, (0.4, 1.0), ((11, FORCED_TOKEN), (11, FORCED_TOKEN, FORCED_TOKEN, FORCED_TOKEN)))
KEY_SCALE, VALUE_SCALE = 0.05, 0.03


class ModelRun:
    def __init__(self, directory, **options):
        # Otherwise vLLM inspects the model's class in a subprocess, which imports vLLM again.
        (architecture,) = json.loads((directory / "config.json").read_text())["architectures"]
        ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
        self.reference = ReferenceModel(directory)
        self.llm = LLM(
            str(directory),
            dtype="float32",
            enforce_eager=True,
            compilation_config={"custom_ops": ["none"]},
            kernel_config={"enable_jit_warmup": False},
            distributed_executor_backend="uni",
            max_model_len=128,
            max_num_seqs=4,
            block_size=16,
            kv_cache_memory_bytes=20_000_000,
            **options,
        )
        self.errors, self.effects = [], []
        self.read_cache = None

    def generate_answers(self, *requests):
        """Run (prompt, groups, controls, token count) tuples in one batch, and record their errors."""
        parameters = [
            SamplingParams(
                temperature=0,
                max_tokens=token_count,
                logprobs=5,
                ignore_eos=True,
                allowed_token_ids=[FORCED_TOKEN] if controls.release_sequences else None,
                extra_args={KEY: Rebalancing(groups, len(prompt) - 1, hash_token_ids(prompt), controls).encode()}
                if groups
                else None,
            )
            for prompt, groups, controls, token_count in requests
        ]
        outputs = self.llm.generate([{"prompt_token_ids": prompt} for prompt, *_ in requests], parameters)
        for (prompt, groups, controls, _), output in zip(requests, outputs, strict=True):
            self.errors.append(self._measure_error(prompt, output.outputs[0], groups, controls))
            if groups:
                self.effects.append(self._measure_error(prompt, output.outputs[0], (), PAPER_RULE))
        return outputs

    def _measure_error(self, prompt, answer, groups, controls):
        expected = self.reference.compute_logprobs(prompt, list(answer.token_ids), groups, controls, self.read_cache)
        rows = zip(expected, answer.logprobs, strict=True)
        return max(abs(row[token].item() - entry.logprob) for row, entries in rows for token, entry in entries.items())


def generate_prompt(length, seed):
    return [*random.Random(seed).choices(range(12, 300), k=length - 1), 11]


def run_mixed_batch(run):
    run.generate_answers(
        (generate_prompt(40, 0), GROUPS, PAPER_RULE, 4),
        (generate_prompt(20, 1), (), PAPER_RULE, 3),
        (generate_prompt(38, 2), GROUPS, CONTROLS, 5),
    )


def run_follow_ups(run):
    """Return how many tokens of a rebalanced conversation two plain follow-ups take from the prefix cache."""
    prompt = generate_prompt(48, "cache")
    (first,) = run.generate_answers((prompt, GROUPS, PAPER_RULE, 18))
    follow_up = ([*prompt, *first.outputs[0].token_ids], (), PAPER_RULE, 1)
    return [run.generate_answers(follow_up)[0].num_cached_tokens for _ in range(2)]


def run_quantized_cache(run):
    """Give the reference the dequantized cache, for one request at a time."""
    runner = run.llm.llm_engine.model_executor.driver_worker.worker.model_runner
    layers = [layer.self_attn.attn for layer in runner.get_model().model.layers]
    for layer in layers:
        layer._k_scale.fill_(KEY_SCALE)
        layer._v_scale.fill_(VALUE_SCALE)

    def read_cache(layer_index, key, value):
        pages = runner.block_tables.input_block_tables[0][0].long()
        cache = layers[layer_index].kv_cache[pages].view(torch.float8_e4m3fn).double()
        keys, values = cache.transpose(0, 1).flatten(1, 2)[:, : key.shape[1]].chunk(2, -1)
        return keys * KEY_SCALE, values * VALUE_SCALE

    run.read_cache = read_cache
    for seed, groups in enumerate([GROUPS, ()]):
        run.generate_answers((generate_prompt(40, seed), groups, PAPER_RULE, 4))


def run_kind(kind, directory):
    architecture, config = MODELS[kind]
    options = {"fp8": {"kv_cache_dtype": "fp8"}, "hybrid": {"enable_prefix_caching": True}}.get(kind, {})
    run = ModelRun(create_tiny_model(directory, architecture, **config), **options)
    (status,) = run.llm.collective_rpc("evenhand_status")
    (run_quantized_cache if kind == "fp8" else run_mixed_batch)(run)
    cached_token_counts = run_follow_ups(run) if kind == "hybrid" else None
    return {**status, "error": max(run.errors), "effect": min(run.effects), "cached_token_counts": cached_token_counts}


def main(output_directory, *kinds):
    for kind in kinds:
        try:
            result = run_kind(kind, Path(output_directory, kind))
        except Exception:  # noqa: BLE001
            result = {"exception": traceback.format_exc()}
        Path(output_directory, f"{kind}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
