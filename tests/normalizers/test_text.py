import random

import pytest

from evenhand_normalizers.text import find_word_spans, split_sentences, split_words


@pytest.mark.parametrize(
    "expected",
    [
        ["It opened in 1871.", "It is 88 m.", "The lift is 2.4 m!", "Is it open?"],
        ["Dr. J. Okafor and Mrs. Lind met at approx. 5 pm, e.g. on Fridays.", "Both left."],
        ['He said "Stop."', "They did.[2]", "(See example.com/a.b.)", "Done"],
        ["1. Drain the tank.", "Öffnen Sie das Ventil."],
        ["水门建于1871年。", "它还开放吗？", "「はい。」", "यह खुला है।"],
    ],
)
def test_split_sentences_finds_boundaries(expected):
    text = " ".join(expected)
    assert [text[start:end] for start, end in split_sentences(text)] == expected


def test_split_sentences_ends_at_line_break_and_unspaced_terminator():
    text = "\n  Fees \r\nsee Dr.\n\n甲。乙"
    assert [text[start:end] for start, end in split_sentences(text)] == ["Fees", "see Dr.", "甲。", "乙"]


def test_split_sentences_covers_all_non_whitespace():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices('aA1 .!。\n")', k=rng.randrange(30)))
        sentences = [text[start:end] for start, end in split_sentences(text)]
        assert all(sentence and sentence == sentence.strip() and "\n" not in sentence for sentence in sentences)
        assert "".join("".join(sentences).split()) == "".join(text.split())


def test_split_words_handles_numbers_and_scripts():
    text = "Größe: 1,250.5kg at 12:30, max_load 水门 हिन्दी."
    expected = ["Größe", "1,250.5", "kg", "at", "12:30", "max", "load", "水", "门", "हिन्दी"]
    assert split_words(text) == expected
    assert [text[start:end] for start, end in find_word_spans(text)] == expected
