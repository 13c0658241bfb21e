"""Tiny random models, saved as directories that load like any other, with a tokenizer and a chat template."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

ARCHITECTURES = {
    "llama": {},
    "qwen3": {},
    "mistral": {"sliding_window": None},
    "gemma2": {"sliding_window": 4096, "query_pre_attn_scalar": 24, "attn_logit_softcapping": 2.0},
    "gemma4_text": {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "global_head_dim": 512,
        "num_kv_shared_layers": 1,
        "hidden_size_per_layer_input": 0,
    },
    "glm4": {},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "lfm2": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False},
    "qwen3_5_text": {
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 16),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    },
    "nemotron_h": {
        "num_hidden_layers": 4,
        "layers_block_type": ["full_attention", "linear_attention", "mlp", "full_attention"],
        "mamba_num_heads": 4,
        "mamba_head_dim": 16,
        "n_groups": 1,
        "ssm_state_size": 8,
        "chunk_size": 32,
    },
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 2,
        "q_lora_rank": None,
        "kv_lora_rank": 512,
        "head_dim": 64,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 32,
        "v_head_dim": 32,
    },
}
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content | trim }}"
    "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CORPUS = [
    "system user assistant tool",
    "The sources disagree: one says that the bridge opened in 1931, and the other says that it opened in 1936.",
    "Answer the question from the documents. When was the tower built, and how tall is it? Who was born there?",
]


def create_tiny_tokenizer(template=TEMPLATE):
    """Byte-level BPE with a few merges, so any text can be encoded and some tokens cross a span's edge."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=352, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    )


def create_tiny_model(directory, architecture="llama", *, template=TEMPLATE, seed=0, **config):
    """Save a small model with grouped heads in `directory`, and return its path. `config` overrides settings."""
    tokenizer = create_tiny_tokenizer(template)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
        # Large enough for attention to be uneven, so that rebalancing shows in the logprobs.
        "initializer_range": 0.15,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    settings |= ARCHITECTURES.get(architecture, {}) | config
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings))
        for name, parameter in model.named_parameters():
            if name.endswith("sinks"):
                # Comparable to the keys' log mass, so that a wrong sink shows in the logprobs.
                parameter.data.uniform_(2, 6)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return Path(directory)
