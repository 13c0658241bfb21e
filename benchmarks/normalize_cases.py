"""The inputs of `benchmarks.normalize`: public data in each format, with the labelled values that it contains."""

import csv
import io
import json
import random
import re
import unicodedata
import zlib
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from typing import Any, NamedTuple

from selectolax.lexbor import LexborHTMLParser

from evenhand_normalizers import Field, Record, render

Fact = tuple[str, str]
Cells = list[list[str]]


class LabelledCase(NamedTuple):
    group: str
    id: str
    text: str
    rows: list[list[Fact]]
    """The labelled values of each record. An empty label is not checked."""


class DataSplit(NamedTuple):
    """Half of the rows in `directory`, selected by a hash of their id."""

    directory: Path
    is_held_out: bool

    def load_rows(self, name: str) -> list[dict[str, Any]]:
        with (self.directory / f"{name}.jsonl").open(encoding="utf-8") as file:
            return [row for row in map(json.loads, file) if zlib.crc32(row["id"].encode()) % 2 == self.is_held_out]


def extract_words(text: str) -> list[str]:
    """Return only letters and digits: the data sets space and punctuate line breaks in their own ways.

    `ǃ` is a letter, but here it is a corrupted exclamation mark.
    """
    return re.findall(r"[^\W_ǃ]+", unicodedata.normalize("NFKC", text).casefold())


def format_markdown(cells: Cells) -> str:
    lines = ["| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in row) + " |" for row in cells]
    return "\n".join([lines[0], "|" + " --- |" * len(cells[0]), *lines[1:]])


def format_delimited(cells: Cells, delimiter: str = ",") -> str:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(cells)
    return output.getvalue()


def format_markdown_records(records: list[Record]) -> str:
    header = ["Name", *(label for label, _ in records[0].fields)]
    return format_markdown([header, *([record.subject, *(value for _, value in record.fields)] for record in records)])


def generate_cases(split: DataSplit) -> Iterator[LabelledCase]:
    for generate in (_generate_tables, _generate_infoboxes, _generate_wikitext, _generate_triples):
        yield from generate(split)


def _generate_tables(split: DataSplit) -> Iterator[LabelledCase]:
    for row in split.load_rows("tables_wtq"):
        header, *body = row["cells"]
        # A text that spans a whole row is a heading, and is under no label.
        expected = [
            list(zip(header, cells, strict=False)) if len(set(cells)) > 1 else [("", cells[0])] for cells in body
        ]
        expected = [facts for facts, cells in zip(expected, body, strict=True) if cells != header]
        yield LabelledCase("WTQ, HTML", row["id"], row["html"], expected)
        yield LabelledCase("WTQ, CSV", row["id"], row["csv"], expected)
        yield LabelledCase("WTQ, Markdown", row["id"], format_markdown(row["cells"]), expected)
    figure = re.compile(r"[$£€( -]*(?!(?:19|20)\d\d\b)\d[\d,.]*[ %)]*")
    for row in split.load_rows("tables_tatqa"):
        cells = row["cells"]
        top = next((n for n, line in enumerate(cells) if line[0] and any(map(figure.fullmatch, line[1:]))), 1) or 1
        # A column's certain label is the lowest one above its figures.
        labels = [next(filter(None, reversed(column[:top])), "") for column in zip(*cells, strict=True)]
        expected = [[("", cell)] for line in cells[:top] for cell in line]
        expected += [list(zip(["", *labels[1:]], line, strict=True)) for line in cells[top:]]
        yield LabelledCase("TAT-QA, Markdown", row["id"], format_markdown(cells), expected)
        yield LabelledCase("TAT-QA, TSV", row["id"], format_delimited(cells, "\t"), expected)


def _generate_infoboxes(split: DataSplit) -> Iterator[LabelledCase]:
    for row in split.load_rows("infobox_infotabs"):
        # The data set's authors respelled some labels and values. Only those that the page contains are checked.
        page = "".join(extract_words(LexborHTMLParser(row["html"]).text()))
        facts = [(label, unescape(value)) for label, values in row["fields"].items() for value in values]
        expected = [[fact] for fact in facts if all("".join(extract_words(text)) in page for text in fact)]
        yield LabelledCase("InfoTabS, HTML", row["id"], row["html"], expected)
    for row in split.load_rows("infobox_html"):
        lines = [list(line.iter()) for line in LexborHTMLParser(row["html"]).css("table.infobox > tbody > tr")]
        expected = [[(a.text(), b.text(separator=" "))] for a, b in (c for c in lines if len(c) == 2) if b.tag == "td"]
        yield LabelledCase("Wikipedia, HTML infobox", row["id"], row["html"], expected)
    for row in split.load_rows("infobox_wikibio"):
        facts = list(row["fields"].items())
        yield LabelledCase("WikiBio, key: value", row["id"], "\n".join(map(": ".join, facts)), [facts])
        yield LabelledCase("WikiBio, JSON", row["id"], json.dumps(row["fields"], indent=2), [facts])


def _generate_wikitext(split: DataSplit) -> Iterator[LabelledCase]:
    """Only values without templates are checked; tables have no expected labels."""
    for row in split.load_rows("wikitext"):
        if row["kind"] == "infobox":
            facts = [
                (label, re.sub(r"\[\[[^\[\]|]*\||<[^<>]*>|&\w+;", " ", value)) for label, value in row["fields"].items()
            ]
            yield LabelledCase("MediaWiki infobox", row["id"], row["text"], [[f] for f in facts if "{{" not in f[1]])
        elif row["kind"] == "table":
            links = re.findall(r"\[\[([^\[\]|]*)\]\]", row["text"])
            yield LabelledCase("MediaWiki table", row["id"], row["text"], [[("", link)] for link in links])


def _generate_triples(split: DataSplit) -> Iterator[LabelledCase]:
    for row in split.load_rows("triples_dart"):
        expected = [[("", subject), (predicate, value)] for subject, predicate, value in row["triples"]]
        yield LabelledCase(
            "DART, brackets", row["id"], "\n".join(f"({', '.join(t)})" for t in row["triples"]), expected
        )
        yield LabelledCase("DART, arrows", row["id"], "\n".join(map(" -> ".join, row["triples"])), expected)


def generate_record_sets(split: DataSplit) -> Iterator[list[Record]]:
    """Yield real facts about named entities, to be written in each format."""

    def make_field(label: str, value: str) -> Field:
        return Field(" ".join(label.split()), " ".join(unescape(value).split()))

    for row in split.load_rows("infobox_infotabs"):
        fields = [make_field(label, ", ".join(values)) for label, values in row["fields"].items()]
        if len(fields := [field for field in fields if all(field) and field.attribute.lower() != "name"]) > 1:
            yield [Record(" ".join(row["entities"][0].split()), tuple(fields[:8]))]
    for row in split.load_rows("triples_dart"):
        fields = [make_field(predicate, value) for _, predicate, value in row["triples"] if predicate.lower() != "name"]
        if fields and len(subjects := {" ".join(subject.split()) for subject, _, _ in row["triples"]}) == 1:
            yield [Record(subjects.pop(), tuple(dict.fromkeys(fields)))]
    yield from _generate_table_records(split)


def _generate_table_records(split: DataSplit) -> Iterator[list[Record]]:
    for row in split.load_rows("tables_wtq"):
        header, *body = [[" ".join(cell.split()) for cell in line] for line in row["cells"][:4]]
        is_distinct = len({line[0] for line in body}) == 3 and len({"Name", *header[1:]}) == len(header)
        if is_distinct and all(map(all, [header, *body])):
            yield [Record(line[0], tuple(map(Field, header[1:], line[1:]))) for line in body]


def load_passages(split: DataSplit) -> list[str]:
    passages = [paragraph["text"] for row in split.load_rows("multihop_hotpotqa") for paragraph in row["paragraphs"]]
    for name in ("conflict_conflictqa", "conflict_wikicontradict", "conflict_qacc"):
        passages += [chunk["text"] for row in split.load_rows(name) for chunk in row["evidence"]]
    return passages


def sample_mixed_chunks(passages: list[str], record_sets: list[list[Record]], size: int, seed: int) -> list[str]:
    """Return about `size` characters of prose, alternating with tables, infoboxes and triples."""
    rng = random.Random(seed)
    chunks: list[str] = []
    length = 0
    while length < size:
        records, to = rng.choice(record_sets), rng.choice(["table", "infobox", "kg", None])
        chunks += [render(records, to) if to else format_markdown_records(records), rng.choice(passages)]
        length += len(chunks[-1]) + len(chunks[-2])
    return chunks
