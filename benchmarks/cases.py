"""The development/held-out split of the public data, and planted conflicts between a structure and a text.

A case is a WikiBio or InfoTabS infobox or a DART row beside a text that a person wrote about it. In a swapped
case, one value that the text repeats is replaced in the structure. No detector is used to select the cases.

Export the cases as JSON Lines, in shuffled order:

    python -m benchmarks.cases --data-directory DIRECTORY [--part development] > planted.jsonl
"""

import argparse
import hashlib
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

Part = Literal["development", "held-out"]
Source = Literal["wikibio", "dart", "infotabs"]
FORMATS = ("table", "wikitable", "infobox", "labels", "kg", "json")

_DATASET_NAMES = {"wikibio": "infobox_wikibio", "dart": "triples_dart", "infotabs": "infobox_infotabs"}
# Another name makes another entity, and a second genre or neighbour contradicts nothing.
_NAME_ATTRIBUTE = re.compile(r"name|alias|^\[?title\]?$", re.IGNORECASE)
_MULTIVALUED_ATTRIBUTE = re.compile(
    r"^(near|genres?|occupation|profession|notes?|known_for|fields|workplaces|competitions|played_for)$|\(s\)", re.I
)
# "c. 1960" does not contradict "c. 1963", nor "less than £17" "less than £20".
_HEDGED_VALUE = re.compile(r"^(c\.|less than|more than) |\d or \d")
_FICTIONAL_NAMES = "Aldous Brindle Corvane Dalmouth Eastry Fenwick Garrow Halvard Kestwick Marlow Norrow Orrin".split()
_MONTHS = "January February March April May June July August September October November December".split()

_QUESTIONS = {
    "birth_date": ("When was {} born?", "What is {}'s date of birth?", "What's the birthday of {}?"),
    "death_date": ("When did {} die?", "On what date did {} pass away?", "What is the date of death of {}?"),
    "birth_place": ("Where was {} born?", "What is {}'s birthplace?", "In which town was {} born?"),
    "death_place": ("Where did {} die?", "What is {}'s place of death?"),
    "nationality": ("What is {}'s nationality?", "Which country is {} from?", "What nationality is {}?"),
    "position": ("What position does {} play?", "In which position did {} play?"),
    "currentclub": ("Which club does {} play for?", "Who does {} play for?", "What team is {} on?"),
    "occupation": ("What does {} do for a living?", "What is {}'s occupation?", "What was {}'s job?"),
    "party": ("Which party does {} belong to?", "What is {}'s political affiliation?"),
    "alma_mater": ("Where did {} study?", "Which university did {} attend?"),
    "eatType": ("What kind of place is {}?", "What type of venue is {}?"),
    "food": ("What food does {} serve?", "Which cuisine can I get at {}?"),
    "priceRange": ("How expensive is {}?", "What is the price range at {}?"),
    "customer rating": ("How do customers rate {}?", "What rating does {} have?"),
    "area": ("Where is {}?", "In which area is {} located?"),
}
_GENERIC_QUESTIONS = ("What is the {label} of {}?", "What is {}'s {label}?", "Give me the {label} for {}.")
_OPEN_QUESTION = "Tell me about {}."


def get_part(row_id: str) -> Part:
    return "development" if hashlib.sha256(row_id.encode()).digest()[0] % 2 == 0 else "held-out"


def read_rows(data_directory: Path, name: str, part: Part | None = None) -> list[dict[str, Any]]:
    with (data_directory / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if part in (None, get_part(row["id"]))]


@dataclass(frozen=True)
class PlantedCase:
    id: str
    question: str
    subject: str
    attribute: str
    format: str
    structure: str
    text: str
    structure_value: str
    text_value: str

    @property
    def swapped(self) -> bool:
        return self.structure_value != self.text_value


class SourceTriple(NamedTuple):
    subject: str
    attribute: str
    value: str


class SourceEntry(NamedTuple):
    """A row's triples, its text, and the triples whose value the text repeats."""

    id: str
    triples: list[SourceTriple]
    text: str
    repeated: list[SourceTriple]


def generate_cases(
    data_directory: Path,
    source: Source,
    part: Part,
    *,
    swapped: bool = True,
    seed: int = 0,
    format: str | None = None,
    every: bool = False,
) -> Iterator[PlantedCase]:
    """Yield one case for each row that has a value to swap, or with `every` one for each such value."""
    for entry in read_entries(data_directory, source, part):
        rng = random.Random(f"{seed} {entry.id}")
        for triple in entry.repeated if every else rng.sample(entry.repeated, min(1, len(entry.repeated))):
            question, layout = make_question(triple, rng), rng.choice(FORMATS)
            other = _choose_replacement(_collect_values(data_directory, source)[triple.attribute], entry, triple, rng)
            value = other if swapped else triple.value
            layout = format or layout
            structure = write_structure(_swap_value(entry.triples, triple, value), triple.subject, layout)
            yield PlantedCase(entry.id, question, *triple[:2], layout, structure, entry.text, value, triple.value)


@cache
def read_entries(data_directory: Path, source: Source, part: Part | None) -> list[SourceEntry]:
    return [
        SourceEntry(name, triples, text, [triple for triple in triples if _can_swap(triple, triples, text)])
        for row in read_rows(data_directory, _DATASET_NAMES[source], part)
        for name, triples, text in _parse_row(source, row)
    ]


def _parse_row(source: Source, row: dict[str, Any]) -> Iterator[tuple[str, list[SourceTriple], str]]:
    name = _restore_brackets(row["entities"][0]).partition(" (")[0]
    if source == "dart":
        yield row["id"], [SourceTriple(*triple) for triple in row["triples"]], row["texts"][0]
    elif source == "wikibio":
        triples = [
            SourceTriple(name, key.strip("| "), _restore_brackets(value)) for key, value in row["fields"].items()
        ]
        yield row["id"], triples, _restore_brackets(row["text"])
    else:
        triples = [SourceTriple(name, key, ", ".join(values)) for key, values in row["fields"].items()]
        for number, statement in enumerate(row["statements"]):
            if statement["label"] == "agree":
                yield f"{row['id']}-{number}", triples, statement["text"]


def _restore_brackets(text: str) -> str:
    for token, character in (("-lrb-", "("), ("-rrb-", ")"), ("-lsb-", "["), ("-rsb-", "]")):
        text = text.replace(token, character)
    return text


def _can_swap(triple: SourceTriple, triples: list[SourceTriple], text: str) -> bool:
    if (
        triple.subject == "[TABLECONTEXT]"
        or _NAME_ATTRIBUTE.search(triple.attribute)
        or _MULTIVALUED_ATTRIBUTE.search(triple.attribute)
    ):
        return False
    if _HEDGED_VALUE.search(triple.value):
        return False
    # The 17 of "17 November" does not state a shirt number.
    cells = sorted({word for other in triples for word in (other.subject, other.value)})
    for longer in sorted(cells, key=len, reverse=True):
        if len(longer) > len(triple.value):
            text = re.sub(re.escape(longer), " ", text, flags=re.IGNORECASE)
    return triple.value != triple.subject and _contains_phrase(text, triple.value)


def _contains_phrase(text: str, value: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE))


def _swap_value(triples: list[SourceTriple], triple: SourceTriple, value: str) -> list[SourceTriple]:
    """Replace the value of `triple`, also where DART's chained triples use it as a subject."""
    return [
        SourceTriple(
            value if other.subject == triple.value else other.subject,
            other.attribute,
            value if other[1:] == triple[1:] else other.value,
        )
        for other in triples
    ]


def _choose_replacement(candidates: list[str], entry: SourceEntry, triple: SourceTriple, rng: random.Random) -> str:
    """Change a number's digits; otherwise choose one of `candidates`, or a fictional name if none fits."""
    if re.search(r"\d", triple.value):
        return _change_digits(triple.value, rng)
    existing = f"{entry.text} {' '.join(other.value for other in entry.triples)}"
    pool = [
        value
        for value in candidates
        if _get_shape(value) == _get_shape(triple.value)
        and not _contains_phrase(existing, value)
        and _get_word_prefixes(value).isdisjoint(_get_word_prefixes(triple.value))
    ]
    name = " ".join(rng.sample(_FICTIONAL_NAMES, min(2, len(triple.value.split()))))
    return rng.choice(pool) if pool else name.lower() if triple.value.islower() else name


def _get_word_prefixes(value: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W\d]{3,}", value.lower())}


@cache
def _collect_values(data_directory: Path, source: Source) -> dict[str, list[str]]:
    pools = defaultdict(set)
    for entry in read_entries(data_directory, source, None):
        for triple in entry.triples:
            pools[triple.attribute].add(triple.value)
    return {attribute: sorted(values) for attribute, values in pools.items()}


def _get_shape(value: str) -> tuple[bool, bool, bool]:
    return bool(re.search(r"[\d/]", value)), value[:1].isupper(), len(value.split()) > 4


def _change_digits(value: str, rng: random.Random) -> str:
    """Change a date's year, a rating's score or the first number, and keep its notation."""
    match = re.search(r"\b(1\d|20)\d\d\b", value) or re.search(r"\d[\d,]*\d|\d", value)
    assert match
    number = int(match[0].replace(",", ""))
    if 1000 <= number <= 2099 and "," not in match[0]:
        other = number - rng.randint(1, 6)
    elif number <= 5 or any(month in value.title() for month in _MONTHS):
        other = rng.choice([n for n in range(1, 6) if n != number])
    else:
        other = round(number * rng.uniform(0.6, 0.85))
    written = f"{other:,}" if "," in match[0] else str(other).zfill(len(match[0]) if match[0][0] == "0" else 0)
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(other, "th")
    return value[: match.start()] + written + re.sub(r"^(st|nd|rd|th)\b", suffix, value[match.end() :])


def make_question(triple: SourceTriple, rng: random.Random) -> str:
    label = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", triple.attribute).lower()
    template = (
        _OPEN_QUESTION if rng.random() < 0.1 else rng.choice(_QUESTIONS.get(triple.attribute, _GENERIC_QUESTIONS))
    )
    return template.format(triple.subject, label=label)


def write_structure(triples: list[SourceTriple], subject: str, format: str) -> str:
    """Write `triples` unchanged in format `kg`, and as one record about `subject` in the other formats."""
    if format == "kg":
        return "\n".join(f"({s}, {p}, {o})" for s, p, o in triples)
    fields = {"name": subject}
    for _, attribute, value in triples:
        if value != subject:
            fields.setdefault("table" if attribute == "[TITLE]" else attribute, value.replace("|", "/"))
    if format == "table":
        return f"| {' | '.join(fields)} |\n|{'---|' * len(fields)}\n| {' | '.join(fields.values())} |"
    if format == "wikitable":
        return f'{{| class="wikitable"\n! {" !! ".join(fields)}\n|-\n| {" || ".join(fields.values())}\n|}}'
    if format == "infobox":
        return "{{Infobox\n" + "".join(f"| {key} = {value}\n" for key, value in fields.items()) + "}}"
    if format == "labels":
        return "\n".join(f"{key}: {value}" for key, value in fields.items())
    if format == "json":
        return json.dumps(fields, ensure_ascii=False)
    raise ValueError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")


def export_cases(data_directory: Path, part: Part) -> list[dict[str, Any]]:
    """Return every WikiBio and DART case, swapped and unswapped. Any prefix is a random sample."""
    rng, rows = random.Random(0), []
    for source in ("wikibio", "dart"):
        for swapped in (True, False):
            for index, case in enumerate(generate_cases(data_directory, source, part, swapped=swapped, every=True)):
                texts = rng.sample([case.structure, case.text], 2)
                chunks = [{"source": f"doc{number}", "date": "", "text": text} for number, text in enumerate(texts, 1)]
                rows.append(
                    {
                        "id": f"{case.id}-{index}-{'swapped' if swapped else 'unswapped'}",
                        "question": case.question,
                        "chunks": chunks,
                        "conflict": swapped,
                        "values": [case.structure_value, case.text_value] if swapped else [],
                    }
                )
    rng.shuffle(rows)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--part", choices=("development", "held-out"), default="held-out")
    arguments = parser.parse_args()
    for row in export_cases(arguments.data_directory, arguments.part):
        print(json.dumps(row, ensure_ascii=False))


if __name__ == "__main__":
    main()
