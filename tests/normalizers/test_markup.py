"""Markup is rendered exactly, or its structure is not rewritten."""

import pytest

from evenhand_normalizers import SkipReason, normalize, read, rewrite_document
from tests.normalizers.samples import format_html_cell, format_markdown, parse_facts


@pytest.mark.parametrize(
    ("markup", "expected", "plain_value"),
    [
        ("3<sup>1.5</sup>", "3^(1.5)", "3^(1.5)"),
        ("40 m<sup>2</sup>", "40 m^2", "40 m^2"),
        ("x<sup>2</sup>5 H<sub>2</sub>O", "x^(2)5 H_(2)O", "x^(2)5 H_(2)O"),
        ('7<sup class="reference">[1]</sup>', "7 (footnote: [1])", "7"),
        ("<del>8 EUR</del>6 EUR", "(struck out: 8 EUR) 6 EUR", "6 EUR"),
        ('<span style="text-decoration: line-through">8</span> 6', "(struck out: 8) 6", "6"),
        ('6<span style="display:none">0006</span>', "6 (hidden: 0006)", "6"),
        ("6<span hidden>1</span>", "6 (hidden: 1)", "6"),
        ('<a href="/tolls.pdf">list</a>', "list (/tolls.pdf)", "list"),
        ('<abbr title="per tonne">6</abbr>', "6 (per tonne)", "6"),
        ('<img alt="Waived" src="w.png"> 6', "(image: Waived, w.png) 6", "6"),
        ('<span style="color: red">6</span>', "6 (color red)", "6"),
        ("6<br>8", "6 // 8", "6, 8"),
        ("4, <b>6</b>, <i>8 </i>t", "4, **6**, *8* t", "4, 6, 8 t"),
        ('<span style="font-weight: bold">6</span>', "6 (font-weight bold)", "6"),
    ],
)
def test_html_meaning_is_rendered_and_left_out_of_records(markup, expected, plain_value):
    text = format_html_cell(markup)
    assert normalize(text) == f"Lock: Tarn — Fee: {expected}"
    assert parse_facts(text) == [("Tarn", "Fee", plain_value)]


@pytest.mark.parametrize(
    "text",
    [
        format_html_cell('<span class="was">8</span><span>6</span>'),
        format_html_cell("6", ' data-currency="EUR"'),
        format_html_cell('<span style="opacity: 0">8</span>6'),
        format_html_cell('<span style="font-size: 0">8</span>6'),
        format_html_cell('<span aria-label="free">0</span>'),
        format_html_cell('<input type="checkbox" checked>'),
        format_html_cell("<ol><li>6</li></ol>"),
        format_html_cell("19<small>99</small>"),
        format_html_cell("19<b>99</b>"),
        format_html_cell('19 <span style="vertical-align: super">2</span>'),
        format_html_cell("6").replace("<table>", '<table title="2019 only">'),
        format_html_cell("<mark>6</mark>"),
        format_html_cell("6<!-- until May -->"),
        format_html_cell("<table><tr><td>6</td></tr></table>"),
        format_html_cell("6")
        .replace("<tr><td>", '<tr class="expired"><td>')
        .replace("</table>", "<tr><td>Weir</td><td></td></tr></table>"),
        '{|\n! Lock !! Fee\n|-\n| Tarn || style="text-decoration:line-through" | 6\n|}',
    ],
)
def test_markup_outside_allow_list_prevents_rewrite(text):
    assert (normalize(text), read(text).blocks[0].skip_reason) == (text, SkipReason.UNSUPPORTED_MARKUP)
    assert parse_facts(text) == []


@pytest.mark.parametrize("cell", ["~~8~~ **6**", "[6](/tolls)", "`6`"])
def test_markdown_markup_stays_verbatim(cell):
    text = format_markdown(["Lock", "Fee"], ["Tarn", cell])
    assert (normalize(text), parse_facts(text)) == (f"Lock: Tarn — Fee: {cell}", [("Tarn", "Fee", "6")])


def test_wiki_emphasis_is_rendered():
    text = "{|\n! Home !! Away\n|-\n| ''Tarn'' || '''Weir'''\n|}"
    assert (normalize(text), parse_facts(text)) == ("Home: *Tarn* — Away: **Weir**", [("Tarn", "Away", "Weir")])


@pytest.mark.parametrize(
    "text",
    [
        "Item\t2024\t2023\nStaff\t500\t480\n  Temporary\t120\t90",
        "Item         Cost  Code\nStaff         500     1\n  Temporary   120     2",
        format_markdown(["Item", "Cost"], ["Staff", "500"], ["  Temporary", "120"]),
        format_markdown(["Item", "Cost"], ["Staff", "500"], ["&nbsp;&nbsp;Temporary", "120"]),
        *(
            f"<table><tr><th>Item</th><th>Cost</th></tr><tr><td>Staff</td><td>500</td></tr><tr>{cells}</tr></table>"
            for cells in (
                '<td style="padding-left: 2em">Temporary</td><td>120</td>',
                "<td>&nbsp;Temporary</td><td>120</td>",
                "<td>Rent</td><td rowspan=2>120</td></tr><tr><td>Power</td>",
            )
        ),
        "{|\n! Item !! Cost\n|-\n| Staff || 500\n|-\n| &emsp;Temporary || 120\n|}",
        *(
            format_markdown(["Item", "Cost"], ["Staff", "500"], ["Tag", code])
            for code in ("`<br>`", "`&lt;`", "`a  b`")
        ),
    ],
)
def test_indented_row_merged_amount_and_literal_code_prevent_rewrite(text):
    output, ((block, reason),) = rewrite_document(read(text))
    assert (output, reason, block.records[0].subject) == (text, SkipReason.UNSUPPORTED_MARKUP, "Staff")


def test_merged_amount_is_in_no_record():
    text = (
        "<table><tr><th>Item<th>Cost</tr><tr><td>Staff<td>5</tr><tr><td>Rent<td rowspan=2>9</tr><tr><td>Power</table>"
    )
    assert parse_facts(text) == [("Staff", "Cost", "5")]


def test_rewrite_keeps_indentation_of_list_item():
    text = "1. Set:\n\n   | Lock | Fee |\n   |---|---|\n   | Tarn | 4 |\n   | Weir | 5 |\n\n2. Open."
    assert normalize(text) == "1. Set:\n\n   Lock: Tarn — Fee: 4\n   Lock: Weir — Fee: 5\n\n2. Open."


def test_wiki_link_target_footnote_and_comment_are_kept():
    text = "{{Infobox\n| name = Tarn\n| town = [[Ashby, Kent|Ashby]]<ref>Survey</ref> <!-- a|b -->\n}}"
    assert normalize(text) == "Tarn — town: Ashby (Ashby, Kent)<ref>Survey</ref> <!-- a|b -->"
    assert parse_facts(text) == [("Tarn", "town", "Ashby")]
