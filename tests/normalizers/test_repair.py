"""Repairs that have proof, and structures that must stay unchanged for lack of it."""

import random

import pytest

from evenhand_normalizers import Field, Record, SkipReason, corrupt, normalize, read, read_all, render, write
from tests.normalizers.samples import format_markdown, parse_facts

FIRST_PART = format_markdown(["Pump", "Flow", "Price"], ["P-1", "40", "9.50"], ["P-2", "55", "12.00"])
PUMPS = [
    Record("Heron P-1", (Field("maker", "Ash & Sons"), Field("flow", "1,040 l/h"), Field("built", "2019"))),
    Record("Crane (large)", (Field("maker", "Birch, Kent"), Field("flow", "0055"), Field("built", "2021"))),
]


@pytest.mark.parametrize(
    ("text", "expected", "repair"),
    [
        ("| Pump | Flow |\n| P-1 | 40 |", "|Pump|Flow|\n|-|-|\n|P-1|40|", "no separator row"),
        (
            format_markdown(
                ["Stock", "Unnamed: 1", "Unnamed: 2"], ["NaN"] * 3, ["Pump", "Bay", "Flow"], ["P-1", "NaN", "4"]
            ),
            "Stock:\n|Pump|Bay|Flow|\n|-|-|-|\n|P-1||4|",
            "Unnamed",
        ),
        ("Stock,,\nModel,Bay,Flow\nP-1,West,40", "Stock:\nModel: P-1 — Bay: West; Flow: 40", "title"),
        ("|  |  |\n|---|---|\n| Pump | Flow |\n| P-1 | 40 |", "|Pump|Flow|\n|-|-|\n|P-1|40|", "empty rows"),
        ("Item,Flow\nP-1,40\nItem,Flow\nP-1,40", "Item: P-1 — Flow: 40\nItem: P-1 — Flow: 40", "repeated header"),
        ('[{"name": "P-1", "flow": 40}, {"flow": 5', 'P-1 — flow: 40\n{"flow": 5', "cut"),
        ('{"name": "P-1", "flow": 40,}', "P-1 — flow: 40", "trailing comma"),
        (
            "<table><tr><th>Pump</th><th>Flow</th></tr><tr><td>P-1</td><td>40</td></tr><tr><td>P-2</td><td>5",
            "Pump: P-1 — Flow: 40\n<tr><td>P-2</td><td>5",
            "cut",
        ),
        ("{|\n! Pump !! Flow\n|-\n| P-1 || 40\n|-\n| P-", "Pump: P-1 — Flow: 40\n| P-", "cut"),
        (
            "{{Infobox\n| name = P-1\n| flow = 40\nIt is - so far - quiet.",
            "P-1 — flow: 40\nIt is - so far - quiet.",
            "cut",
        ),
        ("｛ Infobox\n# name ＝ P-1\n flow  40\n}", "P-1 — flow: 40", "damaged"),
        ("{{Infobox\n| name = P-1\n  flow (max) = 40\n}}", "P-1 — flow (max): 40", "damaged"),
        (
            " class=wikitable\n！ Pump  Maker ! Flow\n\n¦ P-1 #| Ash & Co   40\n~",
            "Pump: P-1 — Maker: Ash & Co; Flow: 40",
            "damaged",
        ),
        ("（P-1, maker, Ash Inc.\n#P-1, loss, 5%]", "P-1 — maker: Ash Inc.; loss: 5%", "damaged"),
    ],
)
def test_repair_is_applied_and_listed(text, expected, repair):
    document = read(text)
    assert write(document) == expected
    assert any(repair in applied for applied in document.repairs)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (FIRST_PART + "\n| 95 | 21.50 |", SkipReason.RAGGED_ROWS),
        (FIRST_PART + "\n| P-3 | 1 | 2 | 3 |", SkipReason.RAGGED_ROWS),
        (
            "<table><tr><th>Pump</th><th>Bay</th><th>Flow</th></tr><tr><td>W</td><td>4</td></tr></table>",
            SkipReason.RAGGED_ROWS,
        ),
        ("| Pump | Bay ^ Flow |\n|---|---|---|\n| P-1 | West ^ 40 |", SkipReason.RAGGED_ROWS),
        ("| P-3 | 70 | 19.00 |\n| P-4 | 90 | 25.50 |", SkipReason.MISSING_HEADER),
        (format_markdown(["P-3", "70"], ["P-4", "90"]), SkipReason.MISSING_HEADER),
        (format_markdown(["Heron", "Yes"], ["Crane", "No"], ["Egret", "Yes"]), SkipReason.MISSING_HEADER),
        ("Heron,Ashby,Pending\nCrane,Brill,40\nEgret,Arle,55", SkipReason.UNCERTAIN_HEADER),
        ("Heron,on request,sold out\nCrane,40,7\nEgret,55,2", SkipReason.UNCERTAIN_HEADER),
        ("[('Ash', 'West', 3), ('Ash', 'West', 3)]", SkipReason.MISSING_HEADER),
        ("(Ashby, Kent, Twin, Arle)\n(Brill, Essex, Mayor, Lee)", SkipReason.AMBIGUOUS_DELIMITERS),
        ("# class=wikitable\n! Pump !! Maker\n|-\n| Ash & Co / Birch\n|}", SkipReason.AMBIGUOUS_DELIMITERS),
        ("| Act | Kind | Era |\n| -@ | ~ | , |\n| Mime & circus | 18th \\ 21st |", SkipReason.AMBIGUOUS_DELIMITERS),
        ("{ Infobox\n| name = P-1\n| bay = 4\n| size & fit & large\n}", SkipReason.AMBIGUOUS_DELIMITERS),
        ('{"name": "P-1", "manual": "# Use\\n\\nPrime it first."}', SkipReason.MULTILINE_VALUE),
        ("{{Infobox\n| name = P-1\n| bay = West\n\nOther prose.\n\n| flow = 40\n}}", SkipReason.MULTILINE_VALUE),
        ('{"name": "P-1", flow": 40, "bay": "West"}', SkipReason.MALFORMED),
        ("<table><tr><th>Pump</th></tr>stray<tr><td>P-1</td></tr></table>", SkipReason.MALFORMED),
    ],
)
def test_structure_without_proof_is_unchanged(text, reason):
    document = read(text)
    assert (write(document), document.repairs) == (text, ())
    assert (document.blocks[0].skip_reason, document.blocks[0].kept) == (reason, reason.message)


def test_ragged_table_has_records_of_full_rows():
    assert parse_facts(FIRST_PART + "\n| 95 | 21.50 |") == parse_facts(FIRST_PART)


def test_row_below_blank_header_labels_records():
    text = format_markdown(["", ""], ["Seal", "Compound"], ["Inlet", "Viton"], ["Outlet", "Cork"])
    assert parse_facts(text) == [("Inlet", "Compound", "Viton"), ("Outlet", "Compound", "Cork")]


@pytest.mark.parametrize(
    "continuation",
    [
        "| P-3 | 70 | 19.00 |",
        format_markdown(["P-3", "70", "19.00"], ["P-4", "90", "25.50"]),
        "P-3,70,19.00\nP-4,90,25.50",
        "<tr><td>P-3</td><td>70</td><td>19.00</td></tr></table>",
        "|-\n| P-3 || 70 || 19.00\n|}",
    ],
)
def test_header_is_inferred_only_from_same_source(continuation):
    texts = [continuation, FIRST_PART]
    assert write(read_all(texts, ["a.md", "a.md"])[0]).startswith("Pump: P-3 — Flow: 70; Price: 19.00")
    assert write(read_all(texts, ["a.md", "b.md"])[0]) == write(read_all(texts)[0]) == continuation


def test_header_is_inferred_from_shared_row():
    continuation = "0 | 9.50 |\n| P-2 | 55 | 12.00 |"
    assert write(read_all([FIRST_PART, continuation])[1]) == "0 | 9.50 |\nPump: P-2 — Flow: 55; Price: 12.00"


@pytest.mark.parametrize(
    "texts",
    [
        [FIRST_PART, "| Ashby | 1871 | mill |"],
        [FIRST_PART, "| P-3 | 70 |"],
        ["Oslo,Closed,Pending\nBergen,14,220", "Moss,9,180\nBodø,4,75"],
        [FIRST_PART, FIRST_PART.replace("Flow", "Noise"), "| P-3 | 70 | 19.00 |"],
        [
            format_markdown(["Seal", "Compound"], ["Inlet", "Viton"]),
            format_markdown(["Outlet", "Cork"], ["Lid", "Felt"]),
        ],
    ],
)
def test_header_is_not_inferred_without_unique_match(texts):
    assert write(read_all(texts, ["a.md"] * len(texts))[-1]) == texts[-1]


@pytest.mark.parametrize("target", ["table", "infobox", "kg"])
@pytest.mark.parametrize(("probability", "min_share"), [(0.45, 0.95), (0.9, 0.8)])
def test_corruption_is_restored_or_left_unchanged(target, probability, min_share):
    clean = render(PUMPS, target)
    fields = {field for record in PUMPS for field in record.fields}
    rng = random.Random(0)
    restored_count = 0
    for _ in range(200):
        document = read(corrupt(clean, target, probability, rng))
        output = write(document)
        restored_count += output.strip() == normalize(clean)
        assert all(value in output for _, value in fields)
        assert {field for block in document.blocks for record in block.records for field in record.fields} <= fields
    assert restored_count >= min_share * 200


@pytest.mark.parametrize("target", ["table", "infobox", "kg"])
def test_corrupt_changes_only_markup(target):
    clean = render(PUMPS, target)
    corrupted = corrupt(clean, target, 1, random.Random(1))
    assert corrupt(clean, target, 0, random.Random(1)) == clean != corrupted
    assert corrupted.count("\n") == clean.count("\n")
    assert all(record.subject in corrupted for record in PUMPS)


def test_corrupt_in_values_changes_hyphens():
    assert "P-1" not in corrupt(render(PUMPS, "table"), "table", 1, random.Random(1), in_values=True)


def test_corrupt_rejects_probability_above_one():
    with pytest.raises(ValueError, match="between 0 and 1"):
        corrupt("", "kg", 45, random.Random(1))
