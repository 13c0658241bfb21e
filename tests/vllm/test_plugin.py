"""The parts of the plugin that need no vLLM."""

import json
import math
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand import vllm_plugin
from evenhand.attention.arguments import MAX_SPANS, VERSION, Rebalancing, carries_plugin_arguments, decode_rebalancing
from evenhand.attention.groups import MAX_RELEASE_COUNT, MAX_RELEASE_LENGTH, RebalancingControls, TokenGroup
from evenhand.errors import SetupError
from evenhand.vllm_plugin.offsets import compute_offsets

QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def build_argument(**changes):
    return json.dumps({"version": VERSION, "groups": [[[[0, 4]], 1]], "start": 999, "prompt": "", **changes})


def test_longest_argument_round_trip():
    groups = tuple(TokenGroup(((10**9 + n, 10**9 + n + 1),), math.pi * 1e-11) for n in range(MAX_SPANS))
    controls = RebalancingControls(1 / 3, (1 / 3, 2 / 3), ((10**9,) * MAX_RELEASE_LENGTH,) * MAX_RELEASE_COUNT)
    decoded = decode_rebalancing(Rebalancing(groups, 10**9 + MAX_SPANS, "d" * 32, controls).encode())
    assert (decoded.groups, decoded.controls) == (groups, controls)


def test_client_body_with_plugin_arguments():
    bodies = [{"vllm_xargs": {"evenhand": "{}"}}, {"vllm_xargs": {"other": 1}}, {"vllm_xargs": "evenhand"}, {}]
    assert list(map(carries_plugin_arguments, bodies)) == [True, False, False, False]


@pytest.mark.parametrize(
    ("invalid", "reason"),
    [
        (build_argument(groups=[[[[0, 4]], 1], [[[3, 6]], 1]]), "overlap"),
        (build_argument(groups=[[[[4, 4]], 1]]), "empty"),
        (build_argument(groups=[[[], 1]]), "empty"),
        (build_argument(groups=[[[[-1, 4]], 1]]), "non-negative integers"),
        (build_argument(groups=[[[[0, 4.5]], 1]]), "non-negative integers"),
        (build_argument(groups=[[[[0, 1001]], 1]]), "after the prompt"),
        (build_argument(groups=[[[[0, 4]], 0]]), "weights"),
        (build_argument(groups=[[[[0, 4]], math.nan]]), "weights"),
        (build_argument(groups=[[[[n, n + 1] for n in range(MAX_SPANS + 1)], 1]]), "more than 256 spans"),
        (build_argument(strength=math.nan), "strength"),
        (build_argument(strength="1"), "right type"),
        (build_argument(depth_range=[0.5, 0.5]), "depth_range"),
        (build_argument(release_sequences=[[]]), "release_sequences"),
        (build_argument(release_sequences=[[2**40]]), "release_sequences"),
        (build_argument(version=VERSION + 1), "version"),
        ("[" * 5000, "must hold|Expecting value"),
        (" " * 10**6, "at most"),
        (7, "JSON string"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_argument_error(invalid, reason):
    with pytest.raises(ValueError, match=reason):
        decode_rebalancing(invalid)


@QUICK
@given(st.recursive(st.none() | st.integers(-2, 9) | st.floats() | st.text(max_size=2), st.lists, max_leaves=12))
def test_random_groups_are_valid_or_rejected(groups):
    try:
        rebalancing = decode_rebalancing(build_argument(groups=groups))
    except ValueError:
        return
    assert all(0 <= start < end <= 1000 for group in rebalancing.groups for start, end in group.spans)


@QUICK
@given(st.text(st.sampled_from("aé€😀 "), min_size=1), st.data())
def test_offsets_cover_characters_of_token_bytes(text, data):
    encoded = text.encode()
    owners = [number for number, character in enumerate(text) for _ in character.encode()]
    edges = sorted({0, len(encoded), *data.draw(st.sets(st.integers(0, len(encoded))))})
    cuts = list(pairwise(edges))
    offsets = [(owners[start], owners[end - 1] + 1) for start, end in cuts]
    assert compute_offsets([b"", *(encoded[start:end] for start, end in cuts)]) == (text, [(0, 0), *offsets])


@pytest.mark.parametrize("release", ["0.35.2", "0.37.0", "0.360.0"])
def test_other_vllm_release_fails_only_when_enabled(monkeypatch, release):
    monkeypatch.setattr(vllm_plugin, "version", lambda name: release)
    monkeypatch.setenv("VLLM_PLUGINS", "other")
    vllm_plugin.register()
    monkeypatch.setenv("VLLM_PLUGINS", "other,evenhand")
    with pytest.raises(SetupError, match=f"needs vLLM 0.36.x, and this is {release}"):
        vllm_plugin.register()


def test_backend_and_disabled_plugin_import_no_torch():
    code = "import sys, evenhand.backends.vllm, evenhand.vllm_plugin; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
