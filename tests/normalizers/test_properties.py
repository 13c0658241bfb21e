import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand_normalizers import MAX_CHARACTERS, Field, Record, TextTooLong, normalize, read, render, write
from evenhand_normalizers.text import estimate_token_count
from tests.normalizers.pathological_inputs import PATHOLOGICAL_INPUTS
from tests.normalizers.samples import LOCKS_BY_SYNTAX, parse_facts

few_examples = settings(derandomize=True, deadline=None, max_examples=60, database=None)

labels = st.sampled_from(["built", "Height (m)", "LOCATED_IN", "drilledBy", "cost, net", "größe", "a: b", "top speed"])
names = st.from_regex(r"[A-Z][a-z]{2,6}(( |, |-|: )[A-Z0-9][a-z0-9]{1,4})?", fullmatch=True)
ambiguous_values = [
    "0047",
    "12,50",
    "(3,491)",
    "1,200.00",
    "a | b",
    'say "hi"',
    "x; y",
    "-",
    "50%",
    "A — b: c",
    "[[x]]",
    "1 = 1",
]
values = st.sampled_from(ambiguous_values) | names | st.integers(-99, 10**20).map(str)


@st.composite
def draw_records(draw):
    columns = draw(st.lists(labels, min_size=1, max_size=5, unique=True))
    subjects = draw(st.lists(names, min_size=1, max_size=12, unique_by=str.casefold))
    return [Record(subject, tuple(Field(label, draw(values)) for label in columns)) for subject in subjects]


@few_examples
@given(draw_records())
def test_normalize_gives_same_text_for_same_records(records):
    as_json = json.dumps([{"name": record.subject, **dict(record.fields)} for record in records])
    assert normalize(render(records, "table")) == normalize(render(records, "kg")) == normalize(as_json)
    assert normalize(render(records[:1], "infobox")) == render(records[:1], "text")


@few_examples
@given(draw_records(), st.sampled_from(["table", "infobox", "kg"]))
def test_read_inverts_render(records, target):
    assert parse_facts(render(records, target)) == [(r.subject, *field) for r in records for field in r.fields]


@few_examples
@given(draw_records(), st.sampled_from(["text", "table", "infobox", "kg"]), st.sampled_from(["", "Mills, 2020"]))
def test_normalize_is_idempotent(records, to, title):
    once = normalize(render(records, "table", title), to)
    assert normalize(once, to) == once


@few_examples
@given(st.sampled_from(list(LOCKS_BY_SYNTAX.values())), st.data())
def test_blocks_cover_randomly_edited_text(text, data):
    for _ in range(3):
        offset, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 9))
        text = (
            text[:offset] + data.draw(st.text("|{}[]()<>,;:\"'=!-\\\n\t —\ud800", max_size=3)) + text[offset + length :]
        )
    document = read(text)
    assert "".join(text[block.start : block.end] for block in document.blocks) == text
    assert all(isinstance(write(document, to), str) for to in ("text", "table", "infobox", "kg"))


def test_normalize_keeps_large_table_compact():
    text = "Station,Rainfall in millimetres,Hours of sunshine\n" + "".join(f"S{n},{n}0,0{n}\n" for n in range(60))
    output = normalize(text)
    assert output.startswith("|Station|Rainfall in millimetres|Hours of sunshine|\n|-|-|-|\n|S0|00|00|\n")
    assert parse_facts(output) == parse_facts(text)
    assert normalize(output) == output


def test_write_tight_limits_growth_of_short_text():
    document = read("Station,Rainfall in millimetres,Hours of sunshine\nAsh,1,2\nElm,3,4\nOak,5,6")
    assert (
        estimate_token_count(write(document, tight=True))
        <= 1.25 * estimate_token_count(document.text)
        < estimate_token_count(write(document))
    )


@pytest.mark.parametrize(("prefix", "unit"), PATHOLOGICAL_INPUTS.values(), ids=PATHOLOGICAL_INPUTS)
def test_normalize_bounds_output_of_pathological_input(prefix, unit):
    text = prefix + unit * (2000 // len(unit))
    assert len(normalize(text)) <= 3 * len(text)


def test_read_rejects_text_over_limit():
    with pytest.raises(TextTooLong, match="limit is 4,000,000"):
        read("a" * (MAX_CHARACTERS + 1))
