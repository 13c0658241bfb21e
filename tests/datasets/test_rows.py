import csv
import json
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from evenhand.datasets.rows import read_rows
from evenhand.errors import SetupError

CSV_TEXT = 'question,value_a\nHow deep is Lake Ömmel?,"1,200 ft"'
EXPECTED = {"question": "How deep is Lake Ömmel?", "value_a": "1,200 ft"}


def read_content(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row.fields for row in read_rows(path)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "\ufeff" + CSV_TEXT.replace("\n", "\r\n") + "\r\n\r\n"),
        ("x.csv", f"My conflicts,,\n\n{CSV_TEXT},,\n,,\nquestion,value_a"),
        ("x.CSV", '"Question";" Value A"\nHow deep is Lake Ömmel?; 1,200 ft '),
        ("x.tsv", "question\tvalue-a\nHow deep is Lake Ömmel?\t1,200 ft"),
        ("x.jsonl", f"\n{json.dumps(EXPECTED)}\r\n\n"),
        ("x.json", json.dumps([EXPECTED], indent=2)),
        ("x.json", json.dumps(EXPECTED, indent=2)),
    ],
)
def test_read_rows_accepts_common_variants(tmp_path, name, content):
    assert read_content(tmp_path / name, content) == [EXPECTED]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", CSV_TEXT.encode("cp1252"), "not UTF-8"),
        ("x.csv", CSV_TEXT.replace('"', ""), "line 2: more cells"),
        ("x.csv", 'question,value_a\nq1,"5 m\nq2,6 m\nq3,7 m\n', "line 2: a quote is not closed"),
        ("x.csv", 'question,value_a\n"q\n1",4 m\nq2,"5 m\nq3,"7 m"\n', "line 4: a quote is not closed"),
        ("x.csv", "question,a,A\n1,2,3", "'a' occurs twice"),
        ("x.csv", "a,b\n1,2", "no header"),
        ("x.jsonl", "{}\n[]", "line 2: not a JSON object"),
        ("x.json", "\n[\n{},\n{,}]", "line 4: invalid JSON"),
        ("x.json", "[{}, 1]", "item 2: not a JSON object"),
        ("x.xlsx", CSV_TEXT, "not an xlsx workbook"),
        ("x.xls", CSV_TEXT, "Save it as xlsx"),
    ],
)
def test_read_rows_error_names_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(SetupError, match=message):
        read_content(tmp_path / name, content)


def test_json_number_keeps_spelling_and_type(tmp_path):
    (fields,) = read_content(tmp_path / "x.jsonl", '{"version": 3.10, "count": 2}')
    assert (str(fields["version"]), json.dumps(fields)) == ("3.10", '{"version": 3.1, "count": 2}')


def test_workbook_cells_are_read_as_displayed(tmp_path):
    cells = [
        (3.1, "0.00", "3.10"),
        (0.125, "0%", "13%"),
        (1200, '#,##0.## "ft"', "1,200 ft"),
        (-5.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$5.50"),
        (20, "#,##0\\ [$€-407]", "20 €"),
        (42, "00000", "00042"),
        (0.1 + 0.2, "General", "0.3"),
        (1500.0, "0.0E+00", "1500"),
        (datetime(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
    ]
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Cases")
    sheet.append(["A title"])
    sheet.append(["Question", "Value A"])
    for value, number_format, _ in cells:
        sheet.append(["q", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    sheet.merge_cells("A3:A5")
    workbook.save(tmp_path / "x.xlsx")
    rows = list(read_rows(tmp_path / "x.xlsx"))
    assert [row.fields for row in rows] == [{"question": "q", "value_a": text} for *_, text in cells]
    assert rows[0].location.endswith("sheet 'Cases', row 3")


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('a1 ,;"\n\t|', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_round_trip(tmp_path, values, delimiter):
    with (tmp_path / "x.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("question", "value"), *(("q", value) for value in values)])
    assert [row.fields["value"] for row in read_rows(tmp_path / "x.csv")] == [value.strip() for value in values]
