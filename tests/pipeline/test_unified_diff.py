import difflib
import re

from hypothesis import given
from hypothesis import strategies as st

from evenhand.pipeline.unified_diff import format_hunks

lines = st.lists(st.sampled_from([*"abcdefghijkl", "", "-", "@@"]), min_size=1, max_size=40)


def apply_hunks(old, diff):
    new, position = [], 0
    for line in diff:
        if start := re.fullmatch(r"@@ -(\d+),\d+ \+(\d+),\d+ @@", line):
            new += old[position : int(start[1]) - 1]
            position = int(start[1]) - 1
            assert len(new) == int(start[2]) - 1
            continue
        if line[0] in " -":
            assert old[position] == line[1:]
            position += 1
        if line[0] in " +":
            new.append(line[1:])
    return new + old[position:]


@given(lines, lines)
def test_hunks_turn_old_text_into_new(old, new):
    assert apply_hunks(old, format_hunks(old, new)) == new


def test_shared_lines_of_many_chunks_are_not_shown_as_changed():
    def make_lines(body):
        return [line for n in range(5000) for line in (f"<doc {n}>", *body(n), f"grade {n % 150}", "</doc>")]

    old, new = make_lines(lambda n: [f"a = {n % 7}", "}}"]), make_lines(lambda n: [f"a: {n % 7}"])
    diff = list(format_hunks(old, new))
    assert apply_hunks(old, diff) == new
    assert [sum(line[0] == sign for line in diff) for sign in "-+"] == [10_000, 5_000]


def test_small_diff_equals_difflib():
    old = [*"abcdefghijklmn"]
    new = [*"abXdefghijkYZn"]
    assert list(format_hunks(old, new)) == list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]


def test_long_range_without_unique_line_is_replaced_whole():
    old, new = ["top", *"ab" * 200], ["top", *"ac" * 200]
    assert list(format_hunks(old, new))[1:] == [" top", *(f"-{x}" for x in old[1:]), *(f"+{x}" for x in new[1:])]
