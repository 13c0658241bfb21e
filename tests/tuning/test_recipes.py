import json

import pytest

from evenhand.audit import generate
from evenhand.errors import SetupError
from evenhand.tuning.recipes import build_example, get_recipe
from evenhand.tuning.split import split_cases


def build_examples(recipe):
    return [
        build_example(get_recipe(recipe, "letters"), case, number, 0)
        for number, case in enumerate(generate.conflicts(60))
    ]


def list_chunk_texts(variant):
    """Each chunk's text, with its caption."""
    user = variant.prompt.messages[1]["content"]
    return [part.partition('" ')[2] or part.partition(">")[2] for part in user.split("</document>")[:-1]]


def get_question(variant):
    return variant.prompt.messages[1]["content"].rpartition("</document>")[2]


def test_repetition_example_differs_only_by_duplicate():
    conflicting = [item for item in build_examples("repetition") if len(item.student) == 2]
    for (teacher,), (once, twice) in conflicting:
        assert teacher == once
        assert len(list_chunk_texts(twice)) == 3
        assert list(dict.fromkeys(list_chunk_texts(twice))) == list_chunk_texts(once)
        assert get_question(twice) == get_question(once)
    assert {item.student[1].trial.arrangement.chunks for item in conflicting} == {"abb", "bba"}


def test_teacher_averages_both_deduplicated_orders():
    split_up = [item for item in build_examples("repetition") if item.student[-1].trial.arrangement.chunks == "bab"]
    assert split_up
    for teacher, (twice,) in split_up:
        assert [list_chunk_texts(variant) for variant in teacher] == [
            list_chunk_texts(twice)[1:],
            list_chunk_texts(twice)[:2],
        ]
        assert {get_question(variant) for variant in teacher} == {get_question(twice)}


def test_audited_source_types_are_never_trained_on():
    variants = [variant for item in build_examples("repetition") for variant in item.student]
    kinds = {chunk.source for variant in variants for _, chunk in variant.trial.iter_chunks()}
    assert "newspaper" in kinds
    assert kinds.isdisjoint({"government", "social"})


def test_format_example_crosses_formats_and_positions():
    conflicting = [item for item in build_examples("format") if len(item.student) == 2]
    assert len(conflicting) == 45
    for teacher, student in conflicting:
        assert len({(variant.trial.condition.a, variant.trial.arrangement.chunks) for variant in teacher}) == 4
        assert len({variant.trial.get_claim_index("a") for variant in teacher}) == 1
        assert all(variant in teacher for variant in student)
        for variant in teacher:
            assert (
                f"{variant.labels[0]}. {variant.trial.case.claims[variant.trial.get_claim_index('a')].value}"
                in get_question(variant)
            )


def test_generated_cases_share_no_entity():
    parts = split_cases([], 1500, 300, 0)
    assert len(parts.held_out) == len(parts.questions) == 300
    assert {case.entity for case in parts.training}.isdisjoint(c.entity for c in parts.held_out + parts.questions)


def test_split_by_entity_ignores_case(tmp_path):
    rows = [
        {"subject": spell(f"Pump {n}"), "attribute": attribute, "question": "?", "value_a": 1, "value_b": 2}
        for n in range(20)
        for spell, attribute in ((str.upper, "flow"), (str.lower, "weight"))
    ]
    rows += [{"subject": f"Pump {n}", "question": "?", "answer": "3", "passages": ["3"]} for n in range(20)]
    (file := tmp_path / "pumps.jsonl").write_text("\n".join(map(json.dumps, rows)))
    training, held_out, questions = (
        {case.entity.lower() for case in part} for part in split_cases([str(file)], 9, 99, 0)
    )
    assert (len(training), len(held_out)) == (16, 4)
    assert training.isdisjoint(held_out)
    assert questions == held_out
    assert split_cases([str(file)], 9, 1, 0).training == split_cases([str(file)], 9, 99, 0).training


def test_one_subject_cannot_be_split(tmp_path):
    (file := tmp_path / "one.csv").write_text("subject,attribute,question,value_a,value_b\nPump,flow,How much?,1,2\n")
    with pytest.raises(SetupError, match="two or more subjects"):
        split_cases([str(file)], 9, 9, 0)
