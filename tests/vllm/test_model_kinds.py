"""Tiny models of each supported kind in the real vLLM engine on the CPU, against the float64 reference."""

import json
import subprocess

import pytest

from tests.vllm.server import ON_GPU, VLLM, build_environment

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.skipif(ON_GPU or not VLLM.exists(), reason="needs vLLM for the CPU: run scripts/setup-vllm"),
]
SOFTMAX_LAYER_COUNTS = {"windows_softcap": 2, "head_512": 3, "sinks": 2, "fp8": 2, "hybrid": 2, "latent": 2}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kinds")
    command = [VLLM.with_name("python"), "-m", "tests.vllm.run_model_kinds", directory, *SOFTMAX_LAYER_COUNTS]
    subprocess.run(command, env=build_environment("TRITON_ATTN"), check=True)
    return {kind: json.loads((directory / f"{kind}.json").read_text()) for kind in SOFTMAX_LAYER_COUNTS}


@pytest.mark.parametrize("kind", SOFTMAX_LAYER_COUNTS)
def test_logprobs_match_reference(results, kind, record_property):
    result = results[kind]
    assert "exception" not in result, result["exception"]
    record_property("error", result["error"])
    assert (result["unsupported"], len(result["layers"])) == ([], SOFTMAX_LAYER_COUNTS[kind])
    assert result["error"] < 1e-4
    assert result["effect"] > 1e-2


def test_prefix_cache_excludes_rebalanced_recurrent_state(results):
    # The prompt's last token ends the third block. Only the second follow-up finds a fourth, which the first wrote.
    first_count, second_count = results["hybrid"]["cached_token_counts"]
    assert first_count <= 32
    assert second_count == 64
