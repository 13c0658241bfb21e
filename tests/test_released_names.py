"""The names that the manual of a release has shown. Removing one needs an upgrade step in the changelog."""

from functools import reduce
from pkgutil import resolve_name

import pytest
import typer

from evenhand.cli import app
from evenhand.config.settings import Settings

PYTHON_NAMES = {
    "evenhand.api.app": "create_app Settings",
    "evenhand.audit.analysis": "analyse",
    "evenhand.audit.choices": "read_choice",
    "evenhand.audit.connect": "started",
    "evenhand.audit.folder": "Spec",
    "evenhand.audit.generate": "conflicts",
    "evenhand.audit.prompts": "prompt Trial",
    "evenhand.audit.runner": "Models run",
    "evenhand.audit.schedule": "Schedule",
    "evenhand.audit.scoring": "score",
    "evenhand.backends.base": "Backend",
    "evenhand.backends.factory": "BackendSettings",
    "evenhand.pipeline.plan": "SKIP_REASONS",
    "evenhand.pipeline.planner": "make_plan",
    "evenhand.pipeline.report": "report",
    "evenhand_normalizers": "normalize read read_all write render corrupt Document Block Record Field TextTooLong",
    "evenhand_normalizers.convert": "convert",
    "evenhand_normalizers.values": "compare relate find scan",
}
TUNE_FLAGS = (
    "--batch --cases --choice --consistency --data --divergence --dtype --learning-rate --model --out --rank "
    "--save-every --seed --steps"
)
FLAGS = {
    "serve": "--adapter --config --dtype --host --model --port --upstream --workers",
    "inspect": "--config --json",
    "normalize": "--to",
    "audit run": "--adapter --cases --concurrency --condition --config --convert --data --dry-run --dtype --experiment "
    "-e --knowledge-filter --no-knowledge-filter --litellm --max-tokens --model --name --one-order --option --out "
    "--parameters --require --seed --shard --upstream",
    "audit score": "--concurrency --config --judge-litellm --judge-model --judge-upstream --vote-always",
    "audit report": "--counts --json --out --require",
    "tune repetition": f"{TUNE_FLAGS} --weight",
    "tune format": f"{TUNE_FLAGS} --export",
}
SETTINGS = {
    "": "adapter allowed_hosts allowed_origins api_keys converter device drain_seconds dtype host judge litellm "
    "litellm_params locked log_level max_batch max_queue metrics_key model models pass_credentials port prefix_cache "
    "public_metrics require_rebalancing timeout upstream upstream_api_key upstream_api_key_env upstream_model workers",
    "capture": "folder max_age_days max_megabytes rate",
    "limits": "body_bytes body_seconds concurrency nesting",
    "monitor": "control_share judge_concurrency queue_bytes queue_items reader_queue_items reader_seconds "
    "reader_share shutdown_seconds",
    "options": "detect disclose evidence merge mode normalize rebalance report",
    "policy": "allow_tools credibility_instruction deny_tools markers max_characters max_growth max_noted max_pieces "
    "source_weights",
    "reader": "deadline parameters",
}


@pytest.mark.parametrize("module", PYTHON_NAMES)
def test_released_python_names_import(module):
    assert set(PYTHON_NAMES[module].split()) <= set(dir(resolve_name(module)))


@pytest.mark.parametrize("path", FLAGS)
def test_released_flags_exist(path):
    command = reduce(lambda group, name: group.commands[name], path.split(), typer.main.get_command(app))
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(FLAGS[path].split()) <= flags


@pytest.mark.parametrize("section", SETTINGS)
def test_released_settings_exist(section):
    assert set(SETTINGS[section].split()) <= Settings().model_dump().get(section, Settings.model_fields).keys()
