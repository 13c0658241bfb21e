"""Each syntax as its producers write it, with the records and the text that it must give."""

import pytest

from evenhand_normalizers import Field, Record, SkipReason, normalize, read, rewrite_document
from tests.normalizers.samples import LOCKS_BY_SYNTAX, LOCKS_TEXT, format_markdown, parse_facts, parse_records

for_each_syntax = pytest.mark.parametrize("text", LOCKS_BY_SYNTAX.values(), ids=LOCKS_BY_SYNTAX)


@for_each_syntax
def test_normalize_gives_same_text_for_each_syntax(text):
    before, after = "The canal has two locks, both old.\n\n", "\n\nBoats wait, as a rule, ten minutes."
    assert normalize(text) == LOCKS_TEXT
    assert normalize(before + text + after) == before + LOCKS_TEXT + after


@for_each_syntax
def test_normalize_accepts_bom_and_crlf(text):
    assert normalize("\ufeff" + text.replace("\n", "\r\n") + "\r\n") == f"\ufeff{LOCKS_TEXT}\r\n"


@pytest.mark.parametrize(
    ("text", "expected_format", "expected"),
    [
        (
            "{{Infobox mill\n| name = Osier\n| built = {{start date|1871|4|2}}\n\n| height = {{convert|18|m|ft}}\n"
            "| makes = {{plainlist|\n* Flour\n* Bran\n}}\n| grade = {{listed|II|1988}}\n| closed =\n}}",
            "infobox",
            "mill:\nOsier — built: 1871-4-2; height: 18 m; makes: Flour // Bran; grade: {{listed|II|1988}}",
        ),
        (
            "<table><tr><th colspan=2>Osier</th></tr><tr><th>Built</th><td>1871</td></tr>"
            "<tr><th colspan=2>Not included</th></tr><tr><th>Sails</th><td>4</td></tr></table>",
            "infobox",
            "Osier — Built: 1871; Not included / Sails: 4",
        ),
        (
            "**Mill:** Osier\n**Fee:** 4\n**Not included:**\n**Sails:** 4 m\n**Wheel:** 3 m",
            "infobox",
            "Mill: Osier — Fee: 4\n**Not included:**\nSails: 4 m; Wheel: 3 m",
        ),
        (
            "<table><tr><th>Name</th><td>Osier</td></tr><tr><th>Owner</th><td></td></tr><tr><th>Age</th><td>9</table>",
            "infobox",
            'Osier — Owner: ""; Age: 9',
        ),
        (
            "Item,Qty\nNut,5\nIn all 9,000 were sold last year",
            "table",
            "Item: Nut — Qty: 5\nIn all 9,000 were sold last year",
        ),
        ("```csv\nName,Sails\nOsier,4\n```\n", "table", "```csv\nOsier — Sails: 4\n```\n"),
        ("- **Name:** Osier Mill\n- **Opens:** 09:30", "infobox", "Osier Mill — Opens: 09:30"),
        ('{"name": "Osier", "fee": 4.50, "fee": 1e3}', "json", "Osier — fee: 4.50; fee: 1e3"),
        ("{'name': 'Osier', 'note': 'a; b'}", "json", 'Osier — note: "a; b"'),
        (
            "Osier, Old, Built = 1871. Osier, Old, Fee = 4.50. Anne, Built = . Anne, Fee = 3",
            "table",
            'Osier, Old — Built: 1871; Fee: 4.50\nAnne — Built: ""; Fee: 3',
        ),
        (
            "(Osier, located_in, Ashby, Kent)\n(Ashby, Kent, twinned_with, Arle)\n(Osier, output, 1,200)",
            "kg",
            "Osier — located_in: Ashby, Kent; output: 1,200\nAshby, Kent — twinned_with: Arle",
        ),
        ("Ana -> paid_in -> 50\nAna -> paid_in -> 50", "kg", "Ana — paid_in: 50; paid_in: 50"),
        ("(Osier)-[:OWNED_BY]->(Trust)", "kg", "Osier — OWNED_BY: Trust"),
        ("[('Osier', 'owned_by', 'Trust')]", "kg", "Osier — owned_by: Trust"),
        (
            '@prefix m: <http://m.test/> .\nm:Osier m:fee 04.50 ;\n  m:label "Moulin"@fr, "Mill" .\nm:Osier m:bui',
            "kg",
            '@prefix m: <http://m.test/> .\nm:Osier — m:fee: 04.50; m:label: "Moulin"@fr; m:label: "Mill"'
            "\nm:Osier m:bui",
        ),
        ("id|entity|text\n71|OSIER|rye | spelt", "table", "entity: OSIER — id: 71; text: rye | spelt"),
        ("Mill：Osier; Fee：4 ——Tolls", "table", "Mill: Osier — Fee: 4 ——Tolls"),
        (format_markdown(["Part", "Size"], ["a\\|b", "2*3*4"]), "table", "Part: a|b — Size: 2*3*4"),
        (format_markdown(["Property", "Value"], ["Sails", "4"], ["Fee", "3"]), "table", "Sails: 4; Fee: 3"),
    ],
)
def test_normalize_rewrites_syntax(text, expected_format, expected):
    assert (read(text).format, normalize(text)) == (expected_format, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: Osier\nwheel:\n  turns: no\n  code: 0047", ("Osier", "wheel.code", "0047")),
        ('{"name": "Osier", "wheel": {"turns": false}}', ("Osier", "wheel.turns", "false")),
        ('{"mills": [{"name": "Osier", "makes": ["bran"]}]}', ("Osier", "makes", "bran")),
        ("<Record name='Osier' note='a b=c'>", ("Osier", "note", "a b=c")),
    ],
)
def test_nested_data_has_records_and_is_not_rewritten(text, expected):
    assert expected in parse_facts(text)
    assert (normalize(text), read(text).blocks[0].skip_reason) == (text, SkipReason.NESTED_DATA)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"name": "Osier", "open": true}', SkipReason.TYPED_DATA),
        ('{"name": "Osier", "code": "007", "sails": 4}', SkipReason.TYPED_DATA),
        ("name: gateway\nport: 8443\nlogLevel: warn", SkipReason.CONFIGURATION),
        ('{"host": "db", "port": 5432}', SkipReason.CONFIGURATION),
    ],
)
def test_automatic_rewrite_skips_typed_data_and_configuration(text, reason):
    document = read(text)
    assert rewrite_document(document, is_automatic=True) == (text, ((document.blocks[0], reason),))
    assert normalize(text) != text


def test_html_spans_and_header_rows_are_expanded():
    text = (
        "<table><caption>Tolls</caption><tr><th rowspan=2>Canal</th><th rowspan=2>Lock</th><th colspan=2>Fee</th></tr>"
        "<tr><th>Boat</th><th>Barge</th></tr><tr><td rowspan=2>Vale</td><td>Tarn</td><td>4</td><td>9</td></tr>"
        "<tr><td>Weir</td><td colspan=2>free</td></tr></table>"
    )
    assert normalize(text) == (
        "Tolls:\nLock: Tarn — Canal: Vale; Fee / Boat: 4; Fee / Barge: 9\n"
        "Lock: Weir — Canal: Vale; Fee / Boat: free; Fee / Barge: free"
    )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Rank|Town|Mills", "1|Ashby|4"], Record("Ashby", (Field("Rank", "1"), Field("Mills", "4")), "Town")),
        (["Year|Mills", "1900|4", "1950|2"], Record("1900", (Field("Mills", "4"),), "Year")),
        (["|2019|2018", "Tolls|40|35"], Record("Tolls", (Field("2019", "40"), Field("2018", "35")))),
        (["|Year to May|", "|2019|2018", "Tolls|4|3"], Record("Tolls", (Field("2019", "4"), Field("2018", "3")))),
        (["Feature|Osier|Anne", "Sails|4|6", "Fee|3|5"], Record("Osier", (Field("Sails", "4"), Field("Fee", "3")))),
        (["Subject|Predicate|Object", "Osier|sails|4"], Record("Osier", (Field("sails", "4"),))),
    ],
)
def test_table_layout_determines_subject(rows, expected):
    assert parse_records(format_markdown(*(row.split("|") for row in rows)))[0] == expected


@pytest.mark.parametrize(
    "rows",
    [
        ["County|Town|Toll", "Kent|Ashby|4", "|Brill|5"],
        ["Lock|Toll|Closed", "Tarn|4|", "Weir|5|"],
        ["Lock|Toll", "Tarn|4", "Lock|Lift", "Tarn|2"],
        ["Lock|Toll", "North|North", "Tarn|4"],
        ["|Lock|Toll", "0|Tarn|4", "1|Weir|5"],
        ["|In||Out|", "|2020|2021|2020|2021", "Tarn|1|2|3|4"],
        ["Lock|2023", "Tarn|4", "Weir|6", "Lock (EUR)|2024", "Tarn|5"],
        ["Lock|Toll|Lock|Toll", "Tarn|4|Weir|5"],
    ],
)
def test_table_without_exact_records_stays_a_table(rows):
    lines = normalize(format_markdown(*(row.split("|") for row in rows))).split("\n")
    assert [lines[0], *lines[2:]] == [f"|{row}|" for row in rows]


@pytest.mark.parametrize("target", ["text", "infobox", "kg"])
@pytest.mark.parametrize(
    "text",
    [
        "Oslo,Closed,Pending\nBergen,14,220\nMoss,9,180",
        "Oslo     Closed   Pending\nBergen   14       220\nMoss     9        180",
        '[["Oslo", "Closed", "Pending"], ["Bergen", 14, 220], ["Moss", 9, 180]]',
        "<table><tr><td>Oslo<td>Closed<td>Pending</tr><tr><td>Bergen<td>14<td>220</tr></table>",
        "<table><tr><th>City<td>Oslo<td>Moss</tr><tr><th>Area<td>14<td>220</tr></table>",
        format_markdown(["Oslo", "Finance"], ["Bergen", "Legal"]),
        format_markdown(["Owner", "Oslo"], ["Status", "Approved"], ["Due", "Friday"]),
    ],
)
def test_first_row_without_proof_does_not_become_labels(text, target):
    header, separator, *rows = normalize(text, target).split("\n")
    assert ("|Oslo|" in header, separator[:5], "Oslo" in "".join(rows)) == (True, "|-|-|", False)


@pytest.mark.parametrize(
    "text",
    [
        "New York -> Chicago -> Denver\nSan Diego -> Phoenix -> Dallas",
        "('Anna', 'sales', 52000)\n('Ben', 'support', 48000)",
        '[["Anna", "sales", "Berlin"], ["Ben", "support", "Lyon"]]',
    ],
)
def test_routes_and_query_rows_are_not_triples(text):
    assert (normalize(text), parse_facts(text)) == (text, [])


@pytest.mark.parametrize(
    "text",
    ["Order: 41\nName: Ana Ruiz\nMass: 3 kg", format_markdown(["Order", "Name", "Mass"], ["41", "Ana Ruiz", "3 kg"])],
)
def test_name_after_another_field_keeps_its_label(text):
    assert normalize(text) == "Name: Ana Ruiz — Order: 41; Mass: 3 kg"
    assert parse_records(text)[0].key == "Name"


def test_get_heading_joins_title_and_section():
    table = format_markdown(["Lock", "Toll"], ["Boats:", ""], ["Tarn", "2"], ["Barges", ""], ["Tarn", "9"])
    text = f"Écluses 🙂 first.\n\n## Vale canal\n{table}\nThen prose."
    _, block, _ = read(text).blocks
    assert text[block.start : block.end] == table
    assert [block.get_heading(index) for index in (0, 1)] == ["Vale canal / Boats", "Vale canal / Barges"]
    assert normalize(text).count("Vale canal") == 1


def test_repr_is_not_evaluated(tmp_path):
    marker = tmp_path / "marker"
    assert "open(" in normalize(f"{{'name': 'x', 'a': open({str(marker)!r}, 'w')}}")
    assert not marker.exists()
