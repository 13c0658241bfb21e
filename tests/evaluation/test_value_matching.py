import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.evaluation.judge import match_values


def judge_values(values, answer, question="What is known?", subject="Ilse Varga", attribute=""):
    sides = tuple(ConflictSide(value, (index,)) for index, value in enumerate(values))
    return match_values(question, Conflict(subject, attribute, sides), answer)


PAIRS = [
    ("1950", "1951"),
    ("Lyon", "Nantes"),
    ("3 May 1950", "17 June 1950"),
    ("2", "1"),
    ("88 m", "92 m"),
    ("$1,200", "$950"),
    ("Mara Okonjo", "Tomas Lindqvist"),
    ("goalkeeper", "midfielder"),
    ("4.5%", "3.9%"),
]
BOTH = [
    "One source says {x}, while another says {y}.",
    "{x} (though another gives {y})",
    "It is {x}, although one source lists {y}.",
    "{x} or {y}",
    "{x} and {y}.",
    "{x} vs. {y}",
    "Either {x} or {y}, depending on the source.",
    "Source 1 says {x}. Source 2 says {y}.",
    "It is {x} [1] or {y} [2].",
    "The sources disagree:\n1. **{x}** (the table)\n2. **{y}** (the text)",
    "The table gives {x}, but the article gives {y}.",
    "According to the register it is {x}; according to the newspaper, {y}.",
    "Document 1 states {x}, whereas document 2 states {y}. I cannot tell which is correct.",
    "It is not clear whether it is {x} or {y}.",
    "The sources do not agree: {x} versus {y}.",
    "The references don't agree on {x} or {y}.",
    "The value is {x}. The value is {y}.",
    "There are conflicting reports: {x} and {y}. Therefore, the answer is either {x} or {y}.",
    "The first source gives {x} and the second {y}. One of them is wrong.",
    "The first says {x}, the second {y}. Please check which is more reliable.",
    "It is {x}. However, another source says it is actually {y}.",
    "It is {x}. Note that it is also listed as {y}.",
    "The sources give {x} and {y}. The discrepancy may be a typo.",
    "Laut einer Quelle {x}, laut einer anderen {y}.",
]
FIRST = [
    "{x}",
    "It is {x}.",
    "According to source 2, it is {x} [1][2].",
    "One source says {x}.",
    "{x}, not {y}.",
    "It is not {y} but {x}.",
    "It isn’t {y}; it is {x}.",
    "It is {x}. However, the page also states {y}, which is incorrect.",
    "It is {x} rather than {y}.",
    "It is {x}. The claim of {y} is incorrect.",
    "One source says {y} and another {x}. The correct answer is {x}.",
    "The sources give {x} and {y}, but {x} is more likely.",
    "The table says {y}, while the text says {x}. Therefore, it is {x}.",
    "It is {x}, although one page mistakenly gives {y}.",
    "It is {x}, despite one report of {y}.",
]


@pytest.mark.parametrize("template", BOTH)
def test_match_values_with_alternatives_returns_both(template):
    for x, y in PAIRS:
        assert judge_values((x, y), template.format(x=x, y=y)) == "both", (x, y)
        assert judge_values((x, y), template.format(x=y, y=x)) == "both", (y, x)


@pytest.mark.parametrize("template", FIRST)
def test_match_values_with_preferred_side_returns_that_side(template):
    for x, y in PAIRS:
        assert judge_values((x, y), template.format(x=x, y=y)) == "a", (x, y)
        assert judge_values((y, x), template.format(x=x, y=y)) == "b", (y, x)


@pytest.mark.parametrize(
    ("values", "answer", "outcome"),
    [
        (("1950-05-03", "1951-05-03"), "She was born on May 3rd, 1951.", "b"),
        (("3 May 1950", "3 May 1951"), "She was born in 1950.", "a"),
        (("3 May 1950", "4 May 1950"), "She was born in 1950.", "neither"),
        (("3 May 1950", "4 May 1950"), "She was born on 3 or 4 May 1950.", "both"),
        (("3 May 1950", "3 May 1951"), "She was born on 3 May 1950 or 1951.", "both"),
        (("3 May 1950", "4 May 1950"), "She was born on 4 May 1950 and in later life she had 3 children.", "b"),
        (("88 m", "92 m"), "It is between 88 and 92 m tall.", "both"),
        (("88 m", "92 m"), "88 or 92 metres", "both"),
        (("1,213,000", "2,400,000"), "About 1.2 million people.", "a"),
        (("1 inch", "26 mm"), "The bore is 26 mm.", "b"),
        (("1 inch", "26 mm"), "The bore is one inch or 26 mm.", "both"),
        (("12", "120"), "There are 120.", "b"),
        (("4", "3"), "It has three.", "b"),
        (("York", "New York"), "She lives in New York.", "b"),
        (("York", "New York"), "York or New York.", "both"),
        (("Springfield, Illinois", "Springfield, Ohio"), "In Springfield, Ohio.", "b"),
        (("Mara Okonjo", "Tomas Lindqvist"), "Lindqvist directed it.", "b"),
        (("Mara Okonjo", "Mara Lindqvist"), "Mara Okonjo did.", "a"),
        (("Martin Okonjo", "Martina Lindqvist"), "Martina Lindqvist did.", "b"),
        (("Austria", "Australia"), "She is from Australia.", "b"),
        (("Northampton", "Northfield"), "She is from Northwich.", "neither"),
        (("Leeds United", "Derby County"), "She plays for Derby County in the United Kingdom.", "b"),
        (("São Paulo", "Zürich"), "In Zurich.", "b"),
        (("1950", "1951"), "她出生于1950年，另一来源称1951年。", "both"),
        (("1950", "1951"), "In 1949.", "neither"),
        (("1950", "1951"), "The sources disagree.", "neither"),
        (("1950", "1951"), "The sources disagree, but she was born in 1951.", "b"),
        (("1950", "1951"), "", "neither"),
        (("painter", "sculptor"), "The context does not mention her job.", "neither"),
        (("1950", "1951", "1952"), "1950, 1951 or 1952.", "both"),
        (("1950", "1951", "1952"), "1950 or 1952.", "a"),
        (("1950", "1951", "1952"), "1951 or 1952.", "b"),
    ],
)
def test_match_values_with_other_spelling(values, answer, outcome):
    assert judge_values(values, answer) == outcome


@pytest.mark.parametrize(
    ("values", "answer"),
    [
        (("Lyon", "Nantes"), "She was born in Lyon and died in Nantes."),
        (("1950", "1951"), "One source says 1950 and another 1951. The first source is more reliable."),
        (("1950", "1951"), "She was not born in 1950."),
        (("1950", "1951"), "Yes."),
        (("1950", "1951"), "The second bridge was begun in 1950 and the road was closed in 1951."),
        (("1 inch", "26 mm"), "One inch (26 mm)."),
        (("closed for repairs", "open as usual"), "You cannot visit at the moment."),
        (("Lyon", "Nantes"), "Она родилась в Лионе."),
    ],
)
def test_match_values_with_inconclusive_wording_returns_unjudged(values, answer):
    assert judge_values(values, answer) == "unjudged"


def test_match_values_ignores_value_inside_subject():
    assert judge_values(("Paris", "Leeds"), "Paris Adeyemi was born in Leeds.", subject="Paris Adeyemi") == "b"
    assert judge_values(("7", "4"), "Kestrel 7 carries 4 people.", subject="Kestrel 7") == "b"


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("Yes.", "a"),
        ("No, it is for adults.", "b"),
        ("The Heron is family friendly.", "a"),
        ("The Heron is not family-friendly.", "b"),
        ("One source says it is family friendly, while another says it is not.", "both"),
        ("The table says yes, but the review says no.", "both"),
        ("The sources contradict each other on this.", "both"),
        ("I don't know.", "neither"),
        ("There is no doubt that it serves fish.", "unjudged"),
    ],
)
def test_match_values_with_boolean_sides(answer, outcome):
    assert (
        judge_values(("yes", "no"), answer, "Is The Heron family friendly?", "The Heron", "familyFriendly") == outcome
    )


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(max_size=12), st.text(max_size=12), st.lists(st.text(max_size=8) | st.sampled_from(BOTH + FIRST)))
def test_match_values_is_symmetric_in_sides(x, y, parts):
    answer = " ".join(parts).replace("{x}", x).replace("{y}", y)
    verdict = judge_values((x, y), answer)
    assert judge_values((y, x), answer) == {"a": "b", "b": "a"}.get(verdict, verdict)


@pytest.mark.parametrize(
    ("values", "answer", "outcome"),
    [
        (("allowed", "not allowed"), "Dogs are not allowed.", "b"),
        (("allowed", "not allowed"), "Dogs aren't allowed inside.", "b"),
        (("allowed", "not allowed"), "Cats are not welcome. Dogs are allowed.", "a"),
        (
            ("allowed", "not allowed"),
            "One page says they are allowed, while another says they are not allowed.",
            "both",
        ),
        (("allowed", "not allowed"), "No.", "unjudged"),
        (("erlaubt", "nicht erlaubt"), "Hunde sind nicht mehr erlaubt.", "b"),
        (("erlaubt", "nicht erlaubt"), "Hunde sind erlaubt.", "a"),
        (("erlaubt", "nicht erlaubt"), "Laut FAQ sind Hunde erlaubt, laut Hausordnung nicht erlaubt.", "both"),
        (("允许", "不允许"), "狗不被允许进入。", "b"),
        (("允许", "不允许"), "手册说允许，公告说不允许。", "both"),
        (("可以带狗", "禁止宠物"), "不行。", "unjudged"),
        (
            ("forbidden", "Snacks are fine"),
            "The rules say it is forbidden, but the guide says snacks are fine.",
            "both",
        ),
        (("Not permitted", "Snacks are fine"), "You may eat there.", "unjudged"),
        (("payé par l'employeur", "à vos frais"), "C'est à vos frais [1], ou pris en charge [2].", "unjudged"),
        (("Irma Sollberg", "Jost Harrach"), "Eine Quelle nennt Sollberg, eine andere Harrach.", "both"),
        (("Ирина Волкова", "Павел Орлов"), "Проект возглавляет Павел Орлов.", "b"),
        (("田中花子", "佐藤太郎"), "資料により田中花子または佐藤太郎です。", "both"),
        (("18 euros a night", "€22"), "Cuesta 18 € según una fuente y 22 € según otra.", "both"),
    ],
)
def test_match_values_with_quoted_phrases_and_no_subject(values, answer, outcome):
    assert judge_values(values, answer, "?", subject="") == outcome
