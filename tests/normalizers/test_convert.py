import pytest

from evenhand_normalizers.convert import convert

PASSAGE = "Edda Molnar designed the Harwick Bridge. It opened in 1932 and is 410 m long. Piet Sorel painted it."
FACTS = {"designer": "Edda Molnar", "opened": "1932", "length": "410 m", "painter": "Piet Sorel"}


def format_triples(**changes):
    return "\n".join(f"(Harwick Bridge, {label}, {value})" for label, value in (FACTS | changes).items() if value)


def make_ask(reply, prompts=None):
    async def ask(prompt):
        if prompts is not None:
            prompts.append(prompt)
        return reply

    return ask


async def test_convert_returns_only_checked_facts():
    assert (
        await convert(PASSAGE, "kg", make_ask(f"Here you go.\n```\n{format_triples()}\n```\nIt is 9 m wide."))
        == format_triples()
    )


async def test_convert_renders_reply_in_target_format():
    assert (await convert(PASSAGE, "infobox", make_ask(format_triples()))).startswith(
        "{{Infobox\n| name = Harwick Bridge\n"
    )


@pytest.mark.parametrize(
    "reply",
    [
        format_triples(opened="1923"),
        format_triples(length="41 m"),
        format_triples(length="-410 m"),
        format_triples(length="410 ft"),
        format_triples(length="1932 m"),
        format_triples(designer="Edda Sorel"),
        format_triples(colour="green"),
        format_triples(cost_in_1950="1932"),
        format_triples(opened=""),
        "I cannot do that.",
    ],
)
async def test_convert_discards_invented_or_dropped_value(reply):
    assert await convert(PASSAGE, "kg", make_ask(reply)) is None


async def test_convert_discards_dropped_negation():
    assert await convert("The Harwick Bridge is not open.", "kg", make_ask("(Harwick Bridge, status, open)")) is None


async def test_convert_requires_entry_count_and_claim():
    prompts = []
    ask = make_ask(format_triples(), prompts)
    claim = "The Harwick Bridge opened in 1932."
    assert await convert(PASSAGE, "kg", ask, entries=2, claim=claim) == format_triples(length="", painter="")
    assert "exactly 2" in prompts[0]
    assert claim in prompts[0]
    assert await convert(PASSAGE, "kg", ask, entries=1, claim=claim) is None
    assert await convert(PASSAGE, "kg", ask, entries=5) is None


async def test_convert_to_text_sends_no_prompt():
    prompts = []
    assert await convert(PASSAGE, "text", make_ask("", prompts)) == PASSAGE
    assert not prompts


@pytest.mark.parametrize(
    ("passage", "template"),
    [
        ("Tarn opened in 1871. It closed in 1950.", "(Tarn, opened, {})\n(Tarn, closed, {})"),
        ("Tarn dates from 1871. Weir dates from 1950.", "(Tarn, year, {})\n(Weir, year, {})"),
    ],
)
async def test_convert_discards_value_under_other_label_or_subject(passage, template):
    assert await convert(passage, "kg", make_ask(template.format(1871, 1950)))
    assert await convert(passage, "kg", make_ask(template.format(1950, 1871))) is None
