import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand_normalizers.values import compare, find, relate, scan

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

PARTS = (
    "0 1 12 007 1,240 1.240 2024 99999999999999999999 .5 ½ ² ٣ - – / : . , $ € % ° ' \" ( ) + million k m km in ft "
    "May march BC am to and between about over per month one hundred first noon 年 月 万 Lyon France St İ ß the"
)
texts = st.one_of(
    st.text(max_size=30),
    st.lists(st.sampled_from([*PARTS.split(), " ", " ", " "]), max_size=9).map("".join),
    st.lists(st.sampled_from(PARTS.split()), max_size=6).map(" ".join),
)


@quick
@given(texts, texts)
def test_relation_is_symmetric_and_reflexive(a, b):
    assert relate(a, b) == relate(b, a)
    assert relate(a, a) == ("same" if a.strip() else "unknown")


@quick
@given(texts, texts)
def test_spans_are_ordered_and_inside_the_text(value, text):
    for spans in ([(start, end) for start, end, _ in scan(text)], find(value, text)):
        assert all(0 <= start < end <= len(text) for start, end in spans)
        assert spans == sorted(spans)


@quick
@given(
    st.dates(datetime.date(1500, 1, 1), datetime.date(2090, 1, 1)),
    st.lists(st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%B %d, %Y", "%d.%m.%Y", "%d %b %Y"]), min_size=2, max_size=2),
)
def test_compare_dates_ignores_format(date, formats):
    first, second = formats
    assert compare(date.strftime(first), date.strftime(second)) == "same"
    assert compare(date.strftime(first), (date + datetime.timedelta(1)).strftime(second)) == "different"
    assert find(date.strftime(first), f"It was on {date.strftime(second)}, we think.")


@quick
@given(st.integers(2200, 10**11), st.sampled_from([",", " ", "'"]))
def test_compare_numbers_ignores_separator(number, mark):
    assert compare(str(number), f"{number:,}".replace(",", mark)) == "same"
    assert compare(str(number), f"{number * 2:,}".replace(",", mark)) == "different"


@pytest.mark.parametrize("unit", ["1", "1,", "1 ", "1-", "one ", "(", "a.", "May 1 ", "$", "hundred and "])
def test_find_scans_long_repetitive_text(unit):
    text = unit * 5_000 + " ; 88 m"
    assert find("88 m", text)[-1] == (len(text) - 4, len(text))
    assert compare(text, "88 m") == "unknown"
