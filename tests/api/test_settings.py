import pytest

from evenhand.api.options import OptionResolver
from evenhand.audit.commands import load_audit_settings
from evenhand.config.settings import load_command_settings, load_settings
from evenhand.errors import SetupError

URL = "http://127.0.0.1:8001/v1"


@pytest.fixture
def load_config(tmp_path):
    def load_config(text, encoding="utf-8", **arguments):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "config.yaml", **arguments)

    return load_config


def test_arguments_override_variables_override_file(load_config, monkeypatch):
    monkeypatch.setenv("EVENHAND_PORT", "2")
    monkeypatch.setenv("EVENHAND_WORKERS", "2")
    monkeypatch.setenv("EVENHAND_OPTIONS__MERGE", "off")
    monkeypatch.setenv("EVENHAND_API_KEYS", "a, b\n")
    settings = load_config(
        "model: small\nport: 1\nworkers: 1\noptions: {disclose: lead}", port=3, upstream=URL, host=None
    )
    assert (settings.port, settings.workers, settings.model, settings.upstream) == (3, 2, None, (URL,))
    assert (settings.options.merge, settings.options.disclose) == ("off", "lead")
    assert [key.get_secret_value() for key in settings.api_keys] == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_file_accepts_common_encodings_and_crlf(load_config, encoding):
    text = f"upstream: {URL}/\r\npublic_metrics: on\r\nmodels:\r\noptions:\r\n  mode: off\r\n  merge: On\r\n"
    settings = load_config(text, encoding)
    assert (settings.upstream, settings.public_metrics, settings.models) == ((URL,), True, {})
    assert (settings.options.mode, settings.options.merge) == ("off", "on")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("upstrem: x", "upstrem: unknown key"),
        ("upstream: 127.0.0.1:8001", "base URL such as"),
        ("upstream: http://127.0.0.1:8001", "ends in /v1"),
        ("upstream: http://me:hunter2@127.0.0.1/v1", "must not hold credentials"),
        (f"upstream: {URL}\nmodel: small", "exclude each other"),
        (f"upstream: {URL}\nadapter: folder", "embedded model only"),
        ("models:\n  a: {options: {mode: loud}}", "models.a.options.mode"),
        ("models:\n  a: {model: x}\n  a: {model: y}", "line 3: the key a is given twice"),
        ("models:\n  a:\n", "models.a"),
        ("workers: 2", "embedded model"),
        ("pass_credentials: true", "must be an upstream"),
        (f"pass_credentials: true\nupstream: {URL}\nupstream_api_key: hunter2", "without upstream_api_key"),
        ("api_keys: ['']", "must not be empty"),
        ("api_keys: [hunter2\nport: 1", "line 2"),
        ("port: 1\n\tworkers: 2", "line 2"),
        ("- a", "mapping"),
    ],
)
def test_invalid_config_names_cause_without_secrets(load_config, text, cause):
    with pytest.raises(SetupError) as raised:
        load_config(text)
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("reader", "expected"), [("{}", "rules"), (f"{{backend: {{upstream: {URL}}}}}", "reader")])
def test_audit_and_proxy_default_to_same_detector(tmp_path, reader, expected):
    config = tmp_path / "evenhand.yaml"
    config.write_text(f"litellm: openai/m\nreader: {reader}")
    settings, audited = load_audit_settings(config, None, None, None, None, None, [])
    assert audited.options.detect == OptionResolver(settings, settings).defaults.detect == expected


@pytest.mark.parametrize(
    ("model", "upstream", "expected"),
    [("listed", None, (None, "listed")), ("org/m", None, ("org/m", None)), ("listed", URL, (None, "listed"))],
)
def test_model_argument_selects_backend(tmp_path, model, upstream, expected):
    config = tmp_path / "evenhand.yaml"
    config.write_text(f"models: {{listed: {{upstream: {URL}}}, other: {{upstream: {URL}}}}}")
    settings, listed_name = load_command_settings(config, model, upstream)
    selected = settings.select_model(listed_name)
    assert (selected.model, selected.upstream_model) == expected
