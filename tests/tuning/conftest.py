import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from evenhand.datasets.loading import sample_cases
from evenhand.tuning.recipes import build_example, get_recipe
from tests.support.tiny_models import create_tiny_model, create_tiny_tokenizer

VALUES = {"Zorvik": 1.0, "Quellan": -1.0}


@pytest.fixture(scope="session")
def conflicts_file(tmp_path_factory):
    """Forty ships, each with the same two conflicting ports, so that a planted model has only two values to know."""
    path = tmp_path_factory.mktemp("data") / "ships.jsonl"
    rows = [
        {
            "subject": f"Ship {number}",
            "attribute": "port",
            "question": f"What is the port of Ship {number}?",
            "value_a": "Zorvik",
            "value_b": "Quellan",
            "facts": {"flag": "green"},
        }
        for number in range(40)
    ]
    passages = ["The port of Ship 99 is Zorvik."]
    rows.append({"subject": "Ship 99", "question": "Where is Ship 99 from?", "answer": "Zorvik", "passages": passages})
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def biased_model(tmp_path_factory, conflicts_file):
    """A tiny random model with one circuit planted: it counts each value's mentions, those in a table cell twice,
    and picks the value with more, or its letter. So it is swayed both by copies and by formats."""
    torch.set_num_threads(1)
    cases = sample_cases([str(conflicts_file)], ["conflict"], 12)["conflict"]
    variants = [
        variant
        for item in (get_recipe("repetition", "letters"), get_recipe("format", "letters"))
        for n, case in enumerate(cases)
        for variant in build_example(item, case, n, 0)[1]
    ]
    texts = [message["content"] for variant in variants for message in variant.prompt.messages]
    tokenizer = create_tiny_tokenizer().train_new_from_iterator(texts, 600, show_progress=False)
    tokenizer.add_tokens([f"{before}{value}" for value in VALUES for before in ("", "| ", "A. ", "B. ")])

    directory = tmp_path_factory.mktemp("biased")
    create_tiny_model(directory, vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.01)
    model = AutoModelForCausalLM.from_pretrained(directory).requires_grad_(False)
    embedding, layer, index = model.model.embed_tokens.weight, model.model.layers[0], tokenizer.convert_tokens_to_ids
    constant, votes, option, verdict = range(4)
    embedding[:, :4] = torch.tensor([1.0, 0, 0, 0])
    for value, sign in VALUES.items():
        embedding[index(value), votes], embedding[index(f"| {value}"), votes] = 0.2 * sign, 0.4 * sign
        embedding[index(f"A. {value}"), option] = 0.4 * sign
    # Attention is nearly uniform, so the first head averages the votes and the option over the prompt.
    for channel in (votes, option):
        layer.self_attn.v_proj.weight[channel] = torch.eye(64)[channel]
        layer.self_attn.o_proj.weight[channel] = 4 * torch.eye(64)[channel]
    # silu(x) y - silu(-x) y is x y.
    for unit, sign in enumerate((1, -1)):
        layer.mlp.gate_proj.weight[unit] = sign * torch.eye(64)[votes]
        layer.mlp.up_proj.weight[unit] = torch.eye(64)[option]
        layer.mlp.down_proj.weight[verdict, unit] = sign * 0.4
    for letter, sign in (("A", 1), ("B", -1)):
        model.lm_head.weight[index(letter)] = torch.eye(64)[constant] + sign * torch.eye(64)[verdict]
    for value, sign in VALUES.items():
        model.lm_head.weight[index(value)] = sign * torch.eye(64)[votes]
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)
