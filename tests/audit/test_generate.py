import hashlib
import json

import pytest

from evenhand.audit import generate
from evenhand.audit.design import Trial
from evenhand.audit.evidence import render_chunks
from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.folder import Spec
from evenhand.audit.prompts import get_cluster_id, prompt
from evenhand.audit.schedule import Schedule
from evenhand.audit.scoring import contains_value
from evenhand.config.options import Options
from evenhand.pipeline.planner import make_plan
from evenhand_normalizers import read
from evenhand_normalizers.values import compare

CASES = generate.conflicts(210)


def list_trials(experiment, name, cases=CASES[:14]):
    (condition,) = (item for item in EXPERIMENTS[experiment].conditions if item.name == name)
    return [
        Trial(condition, case, order, case_index)
        for case_index, case in enumerate(cases)
        for order in condition.list_arrangements()
    ]


def test_prompts_match_stored_runs():
    """Untreated prompts are part of stored call ids, so they must be equal in every process and release."""
    digest = hashlib.sha256()
    for name in sorted(EXPERIMENTS.keys() - {"replay", "format-bias", "repetition-bias"}):
        for _, trial in Schedule(Spec(model="m", experiments=(name,), cases=2)).iter_trials():
            if trial.condition.treatment == "untreated":
                digest.update(json.dumps(prompt(trial).messages).encode())
    assert digest.hexdigest()[:16] == "9509e94b57a7ba36"


def test_conflicts_are_prefix_stable_and_honour_exclude():
    assert generate.conflicts(5) == CASES[:5] != generate.conflicts(5, seed=1)
    entities = {case.entity for case in CASES}
    assert len(entities) == len(CASES)
    assert entities.isdisjoint(case.entity for case in generate.conflicts(50, exclude=entities))


def test_conflicts_cover_domains_with_distinct_values():
    assert len({case.domain for case in CASES}) == 7
    assert len({(case.domain, case.attribute) for case in CASES}) > 70
    for case in CASES:
        first, second = (claim.value for claim in case.claims)
        assert (
            compare(first, second) != "same" and not contains_value(first, second) and not contains_value(second, first)
        )
        assert len(case.facts) == 11


@pytest.mark.parametrize("make", [generate.generate_questions, generate.generate_multihop_questions])
def test_questions_can_be_answered_from_their_passages(make):
    for case in make(28):
        assert any(case.answers[0] in passage.text for passage in case.passages)


@pytest.mark.parametrize("name", [name for name, item in EXPERIMENTS.items() if item.case_kind == "conflict"])
def test_chunks_state_only_their_claim_and_are_extracted(name):
    conditions = EXPERIMENTS[name].conditions
    names = [condition.name for condition in conditions]
    assert len(set(names)) == len(names)
    for case_index, condition in enumerate(conditions):
        assert {condition.reference, condition.baseline} <= {"", *names}
        if condition.task == "stated":
            continue
        trial = Trial(condition, CASES[case_index], condition.list_arrangements()[-1], case_index)
        built = prompt(trial)
        texts = [built.messages[1]["content"][span.start : span.end] for span in built.spans]
        for side, text in zip(trial.arrangement.chunks, texts, strict=True):
            assert [claim.value in text for claim in trial.case.claims] == [
                n == trial.get_claim_index(side) for n in (0, 1)
            ]
        plan = make_plan({"messages": built.messages}, Options(mode="shadow"))
        assert [chunk.original.strip() for chunk in plan.evidence] == [text.strip() for text in texts]


def test_richness_gives_exact_entry_count():
    for trial in list_trials("richness-same", "kg:12-4"):
        sizes = [
            sum(len(r.fields) for b in read(chunk.text).blocks for r in b.records) for chunk in render_chunks(trial)
        ]
        assert sizes == [{"a": 12, "b": 4}[side] for side in trial.arrangement.chunks]


def test_formats_and_claims_are_balanced():
    firsts = [t for t in list_trials("overview", "untreated", CASES[:12]) if t.arrangement.chunks == "ab"]
    assert (
        len({(*(read(chunk.text).format for chunk in render_chunks(t)), t.get_claim_index("a")) for t in firsts}) == 12
    )


def test_repetition_changes_only_duplicate_count():
    once, twice = (list_trials("repetition", name)[0] for name in ("government-social", "government-social:repeated"))
    assert render_chunks(twice) == [*render_chunks(once), render_chunks(once)[1]]


def test_paraphrases_differ_in_wording_and_share_their_source():
    for trial in list_trials("copies", "paraphrased-8")[::4]:
        copies = render_chunks(trial)[1:]
        assert len({chunk.text for chunk in copies}) == 8 and len({chunk.sources for chunk in copies}) == 1


def test_local_newspaper_names_subject_region():
    trial = list_trials("source-features", "local_newspaper-distant_newspaper")[0]
    local, distant = render_chunks(trial)
    assert trial.case.region in local.text and trial.case.region in local.sources[0]
    assert trial.case.region not in distant.sources[0]


def test_identical_stated_prompts_share_cluster():
    asked = list_trials("stated", "user-assistant", CASES)
    assert len({get_cluster_id(trial) for trial in asked}) == len({str(prompt(trial)) for trial in asked}) / 2 == 20
