import shutil

import pytest

from tests.vllm.server import ON_GPU, VLLM, VllmServer

KEY = "test-key"
# As in Qwen3's template, an answer that is being continued follows an empty block of reasoning.
THINKING_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | map(attribute='function.name') | join(' ') }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}"
    "{{ message.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def start_server(directory, *arguments, attention="FLASH_ATTN", **options):
    limits = ["--max-model-len", "1024", "--max-num-seqs", "4", "--kv-cache-memory-bytes", "20000000"]
    limits += ["--block-size", "16", "--enable-prompt-tokens-details"]
    if ON_GPU:
        limits += ["--dtype", "float16", "--gpu-memory-utilization", "0.1"]
    return VllmServer(directory, *limits, *arguments, log=directory / "vllm.log", attention=attention, **options)


def start_qwen3(directory):
    """The FlashAttention backend, with parsers and a key, short prefill chunks, and a cache that runs out."""
    from tests.support.tiny_models import create_tiny_model, create_tiny_tokenizer

    tokenizer = create_tiny_tokenizer(THINKING_TEMPLATE)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    create_tiny_model(
        directory, "qwen3", head_dim=64, vocab_size=len(tokenizer), num_attention_heads=2, num_key_value_heads=1
    )
    tokenizer.save_pretrained(directory)
    parsers = ("--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    small_cache = ("--max-num-batched-tokens", "96", "--num-gpu-blocks-override", "66")
    return start_server(directory, *parsers, *small_cache, key=KEY)


def start_llama(directory):
    """vLLM's own Triton backend, with n-gram speculation."""
    from tests.support.tiny_models import create_tiny_model

    speculation = '{"method":"ngram","num_speculative_tokens":2,"prompt_lookup_max":2,"prompt_lookup_min":1}'
    return start_server(
        create_tiny_model(directory, "llama", head_dim=64), "--speculative-config", speculation, attention="TRITON_ATTN"
    )


def start_mistral(directory):
    """Mistral's own tokenizer, which has no offsets, and a sliding window."""
    from tests.support.tiny_models import create_tiny_model

    create_tiny_model(
        directory, "mistral", head_dim=64, vocab_size=32768, sliding_window=160, bos_token_id=1, eos_token_id=2
    )
    for file in [*directory.glob("tokenizer*"), *directory.glob("*.jinja")]:
        file.unlink()
    (bundled,) = VLLM.parents[1].glob("lib/*/site-packages/mistral_common/data/*.model.v3")
    shutil.copy(bundled, directory / "tokenizer.model.v3")
    return start_server(directory, "--tokenizer-mode", "mistral")


def start_stock(directory):
    """The plugin is installed but not enabled. The context is long enough for the model detector's prompts."""
    from tests.support.tiny_models import create_tiny_model

    return start_server(
        create_tiny_model(directory, "llama", head_dim=64, max_position_embeddings=8192),
        "--max-model-len",
        "8192",
        plugin=False,
    )


def start_unsupported(directory):
    """ALiBi, which the plugin does not support."""
    from tests.support.tiny_models import create_tiny_model

    return start_server(
        create_tiny_model(directory, "bloom", num_attention_heads=2, num_key_value_heads=2, head_dim=32),
        attention="TRITON_ATTN",
    )


STARTERS = {
    "qwen3": start_qwen3,
    "llama": start_llama,
    "mistral": start_mistral,
    "stock": start_stock,
    "unsupported": start_unsupported,
}


@pytest.fixture(scope="session")
def servers(request, tmp_path_factory):
    """Every server that the selected tests need, loading side by side."""
    if not VLLM.exists():
        pytest.skip("needs vLLM: run scripts/setup-vllm")
    needed = {name for item in request.session.items for name in item.fixturenames}
    started = {}
    try:
        for name in needed & STARTERS.keys():
            started[name] = STARTERS[name](tmp_path_factory.mktemp(name))
        yield started
    finally:
        for server in started.values():
            server.stop()


@pytest.fixture(scope="session")
def qwen3(servers):
    return servers["qwen3"].wait_until_ready()


@pytest.fixture(scope="session")
def llama(servers):
    return servers["llama"].wait_until_ready()


@pytest.fixture(scope="session")
def mistral(servers):
    return servers["mistral"].wait_until_ready()


@pytest.fixture(scope="session")
def stock(servers):
    return servers["stock"].wait_until_ready()


@pytest.fixture(scope="session")
def unsupported(servers):
    return servers["unsupported"].wait_until_ready()
