import doctest
import re
import shlex
from pathlib import Path

import pytest
import typer

from evenhand.cli import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {page: page.read_text(encoding="utf-8") for page in sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])}
COMMANDS = [
    line
    for text in PAGES.values()
    for block in re.findall(r"^```sh\n(.*?)^```", text.replace("\\\n", ""), re.M | re.S)
    for line in re.findall(r"(?:^|-m |=\S+ )evenhand (.*)", block, re.M)
]


def get_example(name):
    (code,) = re.findall(r"^```python\n(.*?)^```", PAGES[DOCS / name], re.M | re.S)
    return code


def test_normalizers_examples_run():
    result = doctest.testfile(str(DOCS / "normalizers.md"), module_relative=False, encoding="utf-8")
    assert result.attempted >= 3
    assert not result.failed


def test_pipeline_example_runs():
    names = {}
    exec(get_example("pipeline.md"), names)
    assert len(names["plan"].conflicts) == 1


def test_audit_example_runs(tmp_path, monkeypatch, capsys):
    from transformers import AutoModelForCausalLM

    from tests.support.tiny_models import create_tiny_model, create_tiny_tokenizer

    model_directory = create_tiny_model(tmp_path / "model")
    model = AutoModelForCausalLM.from_pretrained(model_directory).requires_grad_(False)
    # A random model must be made to answer with a letter.
    model.model.embed_tokens.weight[:, 0] = 100
    model.lm_head.weight[create_tiny_tokenizer().convert_tokens_to_ids(["A", "B"]), 0] = 2
    model.save_pretrained(model_directory)
    code = re.sub(r"HuggingFaceTB/[\w.-]+", str(model_directory), get_example("audit.md"))
    monkeypatch.chdir(tmp_path)
    exec(re.sub(r"cases=\d+", "cases=1", code), {})
    assert "value=" in capsys.readouterr().out


@pytest.mark.parametrize("line", COMMANDS)
def test_documented_command_parses(line):
    command, words = typer.main.get_command(app), shlex.split(line, comments=True)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert not command.make_context(command.name, words).args


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
