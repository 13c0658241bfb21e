import json
import socket
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from evenhand.cli.inspect import inspect_request
from evenhand.errors import EvenhandError
from tests.pipeline.envelopes import BOUNDED
from tests.pipeline.layouts import PROSE, QUESTION

RECORDS = [f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155)]
BODY = BOUNDED["brackets"]([*RECORDS, PROSE, PROSE], QUESTION)
PROMPT = BODY["messages"][0]["content"]


def run_inspect(body, *arguments):
    app = typer.Typer()
    app.command()(inspect_request)
    content = body if isinstance(body, bytes) else json.dumps(body)
    return CliRunner().invoke(app, ["-", *map(str, arguments)], input=content, catch_exceptions=False).stdout


def test_command_prints_diff_without_loading_model():
    command = [sys.executable, "-X", "importtime", "-m", "evenhand", "inspect", "-"]
    result = subprocess.run(command, input=json.dumps(BODY).encode("utf-8-sig"), capture_output=True, check=True)
    assert b"Chunk [4] (text, message 0): merged into chunk [3]" in result.stdout
    assert b"Only the rules ran" in result.stdout
    assert b"torch" not in result.stderr


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ({"input": PROMPT}, "input"),
        ({"prompt": PROMPT}, "prompt"),
        ({"system": PROMPT.partition("Question")[0], "messages": [{"role": "user", "content": QUESTION}]}, "messages"),
    ],
)
def test_each_protocol_is_reported_in_its_own_shape(body, key):
    result = json.loads(run_inspect(body, "--json"))
    assert result["request"].keys() == body.keys()
    assert json.dumps(result["note"])[1:-1] in json.dumps(result["request"][key])


def test_stored_response_is_not_checked():
    assert "Not checked: the model reads evidence" in run_inspect({"input": QUESTION, "previous_response_id": "resp_1"})


def test_request_options_and_config_apply(tmp_path):
    (tmp_path / "config.yaml").write_text("options: {normalize: off}\npolicy: {credibility_instruction: true}")
    result = json.loads(
        run_inspect(BODY | {"evenhand": {"merge": "off"}}, "--json", "--config", tmp_path / "config.yaml")
    )
    assert result["applied"] == ["disclose"]
    assert "credible" in result["note"]
    assert "evenhand" not in result["request"]


def test_named_upstream_is_used_for_detection(caplog):
    body = BOUNDED["brackets"]([PROSE, "The Ash-5 holds 140 litres of pots."], QUESTION)
    with socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        output = run_inspect(body, "--json", "--upstream", f"http://127.0.0.1:{unreachable.getsockname()[1]}/v1")
    assert json.loads(output)["fallbacks"] == ["reader_failed"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b'{"messages": [', "line 1 column 15"), (BODY | {"evenhand": {"mode": "up"}}, "evenhand.mode"), ({}, "`prompt`")],
)
def test_invalid_input_names_cause(body, cause):
    with pytest.raises(EvenhandError, match=cause):
        run_inspect(body)
