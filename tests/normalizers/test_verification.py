"""The verifier accepts exact rewrites, and refuses any that lose, move, join or invent a token."""

import ast
import json
import random
import re
from pathlib import Path

import pytest

from evenhand_normalizers import SkipReason, read, rewrite_document, verification
from evenhand_normalizers.tables import layouts
from evenhand_normalizers.verification import verify_restoration, verify_rewrite
from tests.normalizers.samples import LOCKS_BY_SYNTAX, LOCKS_TEXT, format_markdown

TARGETS = ("text", "table", "infobox", "kg")
TOKEN = re.compile(r"[vhk]\d{4}")
HTML_DECORATIONS = [
    *("<b>{}</b>", "<s>{}</s> k9001", "{}<sup>k9002</sup>", '<a href="/k9003">{}</a>', "{}<br>k9004"),
    *('{}<span style="display:none">k9005</span>', '<span class="k9006">{}</span>', '<img alt="k9007" src="a"> {}'),
    *("<q>{}</q>", "-{}", "{}; k9008"),
]
MARKDOWN_DECORATIONS = ["**{}**", "~~{}~~ k9001", "[{}](/k9002)", "{}<sup>k9003</sup>", "{}<br>k9004", '"{}: k9005"']
WIKI_DECORATIONS = ["[[{}]]", "[[k9001|{}]]", "''{}''", "{}<ref>k9002</ref>", "{{{{k9003|{}}}}}", "{} — k9004"]


def generate_rows(rng, decorations):
    """Return a header and rows of unique tokens, with random markup, blanks, section rows and repeated rows."""
    width = rng.randint(2, 4)
    numbers = iter(rng.sample(range(1000, 9000), 40))
    rows = [[f"Label{'x' * index} h{next(numbers)} (m)" for index in range(width)]]
    for _ in range(rng.randint(1, 4)):
        row = [rng.choice(["{}"] * 12 + decorations).format(f"v{next(numbers)}") for _ in range(width)]
        if rng.random() < 0.2:
            row[rng.randrange(width)] = ""
        rows += rng.choice([[row]] * 6 + [[row, row], [[f"v{next(numbers)}", *[""] * (width - 1)], row]])
    return rows


def generate_html(rng):
    header, *rows = generate_rows(rng, HTML_DECORATIONS)
    lines = ["<th>" + "</th><th>".join(header) + "</th>", *("<td>" + "</td><td>".join(row) + "</td>" for row in rows)]
    return "<table>" + rng.choice(["", "<caption>k9900</caption>"]) + "<tr>" + "</tr><tr>".join(lines) + "</tr></table>"


def generate_markdown(rng):
    return format_markdown(*generate_rows(rng, MARKDOWN_DECORATIONS))


def generate_wiki_table(rng):
    header, *rows = generate_rows(rng, WIKI_DECORATIONS)
    return "\n|-\n| ".join(["{|\n! " + " !! ".join(header), *(" || ".join(row) for row in rows)]) + "\n|}"


def generate_infobox(rng):
    header, *rows = generate_rows(rng, WIKI_DECORATIONS)
    return (
        "{{Infobox k9900\n" + "".join(f"| {k} = {v or 'v9901'}\n" for k, v in zip(header, rows[-1], strict=True)) + "}}"
    )


def generate_json(rng):
    header, *rows = generate_rows(rng, MARKDOWN_DECORATIONS)
    return json.dumps([dict(zip(header, row, strict=True)) for row in rows])


def generate_triples(rng):
    header, *rows = generate_rows(rng, ["{} (k9001)", "-{}"])
    return "\n".join(f"(v{9900 + n % 2}, has_{header[1][-9:-4]}, {row[1] or 'v9910'})" for n, row in enumerate(rows))


def generate_mutations(text, rng):
    """Yield `text` with one token deleted, swapped, joined, repeated, signed or in upper case."""
    tokens = list(TOKEN.finditer(text))
    for token in rng.sample(tokens, min(3, len(tokens))):
        before, after = text[: token.start()], text[token.end() :]
        yield from (
            before + change + after for change in ("", f"-{token[0]}", token[0].upper(), f"{token[0]} {token[0]}")
        )
        if following := TOKEN.search(after):
            yield before + token[0] + after[following.start() :]
        if others := [other for other in TOKEN.finditer(after) if other[0] != token[0]]:
            other = rng.choice(others)
            yield before + other[0] + after[: other.start()] + token[0] + after[other.end() :]


@pytest.mark.parametrize(
    "generate",
    [generate_html, generate_markdown, generate_wiki_table, generate_infobox, generate_json, generate_triples],
)
def test_verifier_accepts_rewrite_and_refuses_mutations(generate):
    rng = random.Random(0)
    rewritten_count = 0
    for _ in range(60):
        source, target = generate(rng), rng.choice(TARGETS)
        document = read(source)
        output, skipped = rewrite_document(document, target)
        if skipped or document.format == "text":
            assert output == source
            assert all(reason is not SkipReason.VERIFICATION_FAILED for _, reason in skipped), source
            continue
        rewritten_count += 1
        for token in TOKEN.findall(source):
            assert output.count(token) >= (source.count(token) if token[0] == "v" and token < "v9900" else 1), source
        for mutation in generate_mutations(output, rng):
            assert not verify_rewrite(source, mutation, document.blocks[0].content.syntax), (source, mutation)
    assert rewritten_count >= 30


@pytest.mark.parametrize(
    "rewrite",
    [
        "\n".join(reversed(LOCKS_TEXT.split("\n"))),
        LOCKS_TEXT.split("\n")[0],
        LOCKS_TEXT.replace("Lock: ", ""),
        LOCKS_TEXT.replace("2,40", "240"),
        LOCKS_TEXT.replace("(3,075)", "3,075"),
        "Locks:\n" + LOCKS_TEXT,
        "",
    ],
)
def test_verify_rewrite_refuses_changed_rows_and_punctuation(rewrite):
    assert verify_rewrite(LOCKS_BY_SYNTAX["csv"], LOCKS_TEXT, "csv")
    assert not verify_rewrite(LOCKS_BY_SYNTAX["csv"], rewrite, "csv")


def test_verify_rewrite_refuses_moved_name_without_label():
    assert verify_rewrite("Order: 41\nName: Ana", "Name: Ana — Order: 41", "key_value")
    assert not verify_rewrite("Order: 41\nName: Ana", "Ana — Order: 41", "key_value")


@pytest.mark.parametrize(
    ("restored", "expected"),
    [("| P-1 || 4.5", True), ("| P-1 || 45", False), ("| P1 || 4.5", False), ("| 4.5 || P-1", False), ("| P-1", False)],
)
def test_verify_restoration_allows_only_delimiter_changes(restored, expected):
    assert verify_restoration("# P-1 ¦  4.5", restored) is expected


def test_parser_fault_leaves_source_unchanged(monkeypatch):
    build_records = layouts.build_row_records
    monkeypatch.setattr(layouts, "build_row_records", lambda header, *rest: build_records(header[::-1], *rest))
    source = format_markdown(["Lock", "Fee"], ["Tarn", "4"])
    assert "Fee: Tarn" not in rewrite_document(read(source)).text

    monkeypatch.setattr("evenhand_normalizers.parsers.wiki_infobox.render_wikitext", lambda text: text.strip(" -"))
    source = "{{Infobox\n| name = Tarn\n| lift = -4 [[m]]\n}}"
    output, ((_, reason),) = rewrite_document(read(source))
    assert (output, reason) == (source, SkipReason.VERIFICATION_FAILED)


def test_verifier_imports_no_parser_or_writer():
    trees = [ast.parse(path.read_text()) for path in Path(verification.__file__).parent.glob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert all(module.startswith(verification.__name__) for module in modules if module.startswith("evenhand"))
