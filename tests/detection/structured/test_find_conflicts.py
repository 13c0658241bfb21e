import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.detection.conflict import ConflictSide
from evenhand.detection.structured import claims, find_conflicts
from evenhand.detection.structured.detector import MAX_CONFLICT_COUNT
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import read_all

DRONE = "Model: Skua-3\nRange: 46 km\nMass: 2.1 kg"
RANGE_QUESTION = "What is the range of the Skua-3?"
FARE_QUESTION = "What is the fare to Orrin?"


def make_chunks(texts, sources=()):
    parsed = zip(texts, read_all(list(texts)), sources or [""] * len(texts), strict=True)
    return [EvidenceChunk(0, text, document, text, source=source) for text, document, source in parsed]


def find_values(question, *texts, sources=()):
    return [
        [side.value for side in conflict.sides] for conflict in find_conflicts(question, make_chunks(texts, sources))
    ]


def write_fares(fare, heading=""):
    return f"{heading}| Destination | Fare |\n|---|---|\n| Hesk | {fare}0 |\n| Orrin | {fare} |"


def write_parts(row_count, factor):
    return "| Part | Price |\n|---|---|\n" + "\n".join(f"| PX-{n} | ${(n + 1) * factor} |" for n in range(row_count))


RECORD_CONFLICTS = [
    ("How far can the Skua-3 fly?", DRONE, '{"model": "SKUA 3", "range": "38 km"}', ["46 km", "38 km"]),
    ("What is its range?", DRONE, "(Skua-3, range, 38 km)\n(Skua-3, mass, 2.1 kg)", ["46 km", "38 km"]),
    (
        RANGE_QUESTION,
        DRONE,
        "| | Skua-3 | Skua-4 |\n|---|---|---|\n| Range | 38 km | 60 km |\n| Mass | 2.1 kg | 3 kg |",
        ["46 km", "38 km"],
    ),
    (RANGE_QUESTION, DRONE, '{"model": "Skua-3", "range_mi": 20}', ["46 km", "20 mi"]),
    (
        "Depth of Lake Orm?",
        "Lake: Lake Orm\nDepth (m): 40\nFish: pike",
        "| Lake | Depth (ft) |\n|---|---|\n| Lake Orm | 90 |",
        ["40 m", "90 ft"],
    ),
    (
        "What is the salary of Ada Fenn?",
        "Name: Ada Fenn\nSalary: €60,000\nTeam: Ops",
        '{"name": "Ada Fenn", "salary": "€62,300"}',
        ["€60,000", "€62,300"],
    ),
    (
        "How many seats has Garrow Park?",
        "Name: Garrow Park\nSeats: 12,000\nCity: Hesk",
        '{"name": "Garrow Park", "seats": 12400}',
        ["12,000", "12400"],
    ),
    (
        "When was Ada Fenn born?",
        "name: Ada Fenn\nbirth_date: 4 May 1951\njob: judge",
        '{"name": "Ada Fenn", "dateOfBirth": "1953-05-04"}',
        ["4 May 1951", "1953-05-04"],
    ),
    (
        "Is the Birch plan refundable?",
        "Plan: Birch\nRefundable: Yes\nExcess: $250",
        '{"plan": "Birch", "refundable": false}',
        ["Yes", "false"],
    ),
    (
        "Qui dirige Atelier Brun ?",
        "Nom: Atelier Brun\nGérant: Léa Roux\nVille: Albi",
        '{"nom": "Atelier Brun", "gérant": "Marc Vidal"}',
        ["Léa Roux", "Marc Vidal"],
    ),
    (
        "青岚塔的高度是多少？",
        "| 名称 | 高度 |\n|---|---|\n| 青岚塔 | 212米 |",
        '{"名称": "青岚塔", "高度": "198米"}',
        ["212米", "198米"],
    ),
    (RANGE_QUESTION, DRONE, "The Skua-3 has a range of 38 km and a folding frame.", ["46 km", "38 km"]),
    (RANGE_QUESTION, DRONE, "# Skua-3\n\nIts range is 38 km.", ["46 km", "38 km"]),
    (
        "Wie hoch ist der Corvane-Turm?",
        "Name: Corvane-Turm\nHöhe: 212 m\nOrt: Hesk",
        "Der Corvane-Turm hat eine Höhe von 198 m. Er ist neu.",
        ["212 m", "198 m"],
    ),
    (
        "青岚塔的高度是多少？",
        "| 名称 | 高度 |\n|---|---|\n| 青岚塔 | 212米 |",
        "青岚塔的高度为198米。",
        ["212米", "198米"],
    ),
    (
        "How many berths has the Pale Skerry?",
        "vessel: Pale Skerry\nberths: 31\nbuilt: 2014",
        "The Pale Skerry has 34 berths.",
        ["31", "34"],
    ),
    (
        "What is the notice period?",
        "| Rule | Value |\n|---|---|\n| Notice period | 14 days |\n| Deposit | $90 |",
        "The notice period is 30 days.",
        ["14 days", "30 days"],
    ),
]


@pytest.mark.parametrize(("question", "first", "second", "expected"), RECORD_CONFLICTS)
def test_conflict_is_found_in_either_order(question, first, second, expected):
    assert find_values(question, first, second) == [expected]
    assert find_values(question, second, first) == [expected[::-1]]


@pytest.mark.parametrize(
    "text",
    [
        '{"model": "Skua-3", "range": "46,000 m"}',
        '{"model": "Skua-3", "range": "about 45 km"}',
        '{"model": "Skua-3", "range": "N/A"}',
        '{"model": "Skua-3", "range": "30 km (winter)"}',
        '{"model": "Skua-3 Pro", "range": "60 km"}',
        '{"model": "Skua-3", "range": "46 km", "mass": "2.9 kg"}',
        "Model: Skua-3\nRange: 60 km\nMass: 2.9 kg",
        "| Model | Battery | Range |\n|---|---|---|\n| Skua-3 | small | 46 km |\n| Skua-3 | large | 70 km |",
        "The Skua-3 Pro has a range of 60 km.",
        "The Skua-3 has a range of 30 km in cold weather.",
        "With a heavy camera, the Skua-3 has a range of 30 km.",
        "The Skua-3 has a radio range of 8 km.",
        "The range of the Skua-3 is not 38 km.",
        "In 2019 the Skua-3 had a range of 30 km.",
        "The Skua-2 has a range of 20 km.",
    ],
)
def test_equal_value_or_other_case_is_no_conflict(text):
    assert find_values(RANGE_QUESTION, DRONE, text) == []
    assert find_values(RANGE_QUESTION, text, DRONE) == []


@pytest.mark.parametrize(
    ("question", "headings"),
    [
        (FARE_QUESTION, ("## Weekdays\n\n", "## Weekends\n\n")),
        (FARE_QUESTION, ("Erwachsene\n\n", "Kinder\n\n")),
        (FARE_QUESTION, ("# Ferry\n\n## Prices\n\n", "# Bus\n\n## Prices\n\n")),
        ("What is the fare to Orrin for students?", ("", "## Students\n\n")),
    ],
)
def test_records_under_different_headings_are_no_conflict(question, headings):
    assert find_values(question, write_fares("€8", headings[0]), write_fares("€5", headings[1])) == []


def test_record_conflicts_only_with_its_own_section():
    texts = [
        write_fares("€8", "## Adults\n\n"),
        write_fares("€5", "## Children\n\n"),
        write_fares("€6", "## Children\n\n"),
    ]
    assert find_values(FARE_QUESTION, *texts) == [["€5", "€6"]]


@pytest.mark.parametrize(
    ("question", "sources"),
    [
        (FARE_QUESTION, ("fares-summer.md", "fares-winter.md")),
        (FARE_QUESTION, ("ferry/fares.md", "bus/fares.md")),
        (FARE_QUESTION, ("fares.csv", "fares.csv")),
        ("What is the night fare to Orrin?", ("night.md", "overview.md")),
        ("What was the fare to Orrin in 2022?", ("fares-2022.md", "fares-2025.md")),
    ],
)
def test_records_separated_by_file_name_are_no_conflict(question, sources):
    assert find_values(question, write_fares("€8"), write_fares("€5"), sources=sources) == []


def test_sibling_files_with_unchanged_rows_conflict():
    texts = [f"| Destination | Fare |\n|---|---|\n| Hesk | €3 |\n| Orrin | {fare} |" for fare in ("€8", "€5")]
    assert find_values(FARE_QUESTION, *texts, sources=("fares-draft.md", "fares-final.md")) == [["€8", "€5"]]


def test_later_file_revision_is_current_side():
    texts = [write_fares("€5", "# Tariff 2022\n\n"), write_fares("€8", "# Tariff 2025\n\n")]
    (conflict,) = find_conflicts(FARE_QUESTION, make_chunks(texts, ["tariff_2022.pdf", "tariff_2025.pdf"]))
    assert (conflict.kind, conflict.sides[conflict.current_side].value) == ("outdated", "€8")


def test_edges_of_one_graph_are_no_conflict():
    texts = [f"(Norrowick Looms, makes, {product})\n(Norrowick Looms, founded, 1920)" for product in ("Canvas", "Rope")]
    assert find_values("What does Norrowick Looms make?", *texts) == []


def test_sides_have_duplicates_and_exact_quotes():
    table = "| Model | Range |\n|---|---|\n| Skua-2 | 38 km |\n| Skua-3 | 38 km |"
    texts = [DRONE, table, DRONE, "It folds. The Skua-3 has a range of 52 km. It is red."]
    (conflict,) = find_conflicts(RANGE_QUESTION, make_chunks(texts))
    assert (conflict.subject, conflict.attribute) == ("Skua-3", "Range")
    assert conflict.sides == (
        ConflictSide("46 km", (0, 2), "Range: 46 km"),
        ConflictSide("38 km", (1,), "| Skua-3 | 38 km |"),
        ConflictSide("52 km", (3,), "The Skua-3 has a range of 52 km."),
    )


def test_value_that_fits_two_sides_joins_neither():
    texts = [f"name: Ada Fenn\nbirth_date: {date}" for date in ("1951", "4 May 1951", "9 June 1951")]
    (conflict,) = find_conflicts("When was Ada Fenn born?", make_chunks(texts))
    assert [side.evidence for side in conflict.sides] == [(1,), (2,)]


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace(" ", "  "),
        lambda text: textwrap.fill(text, 20),
        lambda text: textwrap.fill(text, 20).replace("\n", "\r\n"),
        lambda text: text.replace("km", "km[3]"),
    ],
)
def test_sentence_conflict_survives_typography(transform):
    assert len(find_values(RANGE_QUESTION, DRONE, transform("The Skua-3 has a range of 38 km."))) == 1


def test_named_row_is_found_in_large_tables():
    assert find_values("What is the price of PX-718?", write_parts(1000, 1), write_parts(1000, 2)) == [
        ["$719", "$1438"]
    ]


def test_conflict_count_is_bounded():
    assert len(find_values("What are the prices?", write_parts(200, 1), write_parts(200, 2))) == MAX_CONFLICT_COUNT


def test_comparison_count_is_linear_in_record_count(monkeypatch):
    calls, relate_values = [], claims.relate_values
    monkeypatch.setattr(claims, "relate_values", lambda *values: calls.append(values) or relate_values(*values))
    counts = []
    for record_count in (20, 200):
        calls.clear()
        find_values(RANGE_QUESTION, *(f"Model: Skua-3\nRange: {n + 1} km\nLot: {n}" for n in range(record_count)))
        counts.append(len(calls))
    assert 0 < counts[1] < 15 * counts[0]


WORDS = "Skua-3 Skua-3 range range mass of the is has not and , . ( ) 38 km 46 2019 May yes 的 Höhe ½ İ \n #".split(" ")
prose = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join) | st.text(max_size=30)
labels = st.sampled_from(["Range", "Range (km)", "range_mi", "Born", "2019", "of", "%", "(m)"])
cells = st.sampled_from(["46 km", "1950", "Lyon, France", "yes", "-", "Tier 3", "4 May 1950", "(", "0", "38"])
records = st.lists(st.tuples(labels, cells), min_size=1, max_size=3).map(
    lambda fields: "Name: Skua-3\n" + "\n".join(f"{label}: {cell}" for label, cell in fields)
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(prose | st.just(RANGE_QUESTION), st.lists(prose | records, max_size=4))
def test_arbitrary_evidence_gives_well_formed_conflicts(question, texts):
    for conflict in find_conflicts(question, make_chunks(texts)):
        first_indexes = [side.evidence[0] for side in conflict.sides]
        assert len(first_indexes) >= 2
        assert first_indexes == sorted(first_indexes)
        assert all(side.quote in texts[side.evidence[0]] for side in conflict.sides)
