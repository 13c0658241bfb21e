import pytest

from evenhand.api.options import OptionResolver
from evenhand.config.settings import Settings
from evenhand.errors import Forbidden

URL = "http://127.0.0.1:8001/v1"


def create_resolver(**fields):
    settings = Settings(**fields)
    return OptionResolver(settings, settings)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"upstream": URL}, "reader"),
        ({"litellm": "openai/m"}, "rules"),
        ({"litellm": "openai/m", "options": {"detect": "reader"}}, "reader"),
        ({"litellm": "openai/m", "reader": {"backend": {"upstream": URL}}}, "reader"),
    ],
)
def test_detect_defaults_to_rules_only_where_calls_are_billed(fields, expected):
    assert create_resolver(**fields).defaults.detect == expected


@pytest.mark.parametrize(
    ("locked", "defaults", "chosen", "is_allowed"),
    [
        ("mode", {}, {"detect": "rules"}, False),
        ("mode", {}, {"question": "on"}, False),
        ("mode", {"detect": "rules"}, {"detect": "reader"}, True),
        ("mode", {"disclose": "off", "rebalance": "off"}, {"merge": "off"}, False),
        ("mode", {"mode": "shadow"}, {"evidence": []}, False),
        ("mode", {"mode": "shadow"}, {"disclose": "off"}, True),
        ("disclose", {}, {"mode": "shadow"}, False),
        ("disclose", {"disclose": "off"}, {"mode": "off"}, True),
        ("rebalance", {}, {"source_weights": {"*": 9}}, False),
        ("footer", {"footer": "on"}, {"footer": "off"}, False),
        ("report", {}, {"mode": "off"}, True),
    ],
)
def test_lock_covers_prerequisite_options(locked, defaults, chosen, is_allowed):
    resolver = create_resolver(locked=[locked], options=defaults)
    if is_allowed:
        assert chosen.items() <= dict(resolver.resolve_options(chosen)).items()
    else:
        with pytest.raises(Forbidden, match=f"locked `{locked}`"):
            resolver.resolve_options(chosen)
