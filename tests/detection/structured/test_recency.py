import pytest

from evenhand.detection.conflict import ConflictSide
from evenhand.detection.structured.recency import find_current_side
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import read


def make_chunk(**metadata):
    return EvidenceChunk(0, "text", read("text"), "text", **metadata)


def select_side(*chunks):
    return find_current_side([ConflictSide(str(index), (index,)) for index in range(len(chunks))], chunks)


@pytest.mark.parametrize(
    ("field", "earlier", "later"),
    [
        ("date", "2023-11-30", "2024-02-01T09:00:00Z"),
        ("date", "3 März 2024", "April 9, 2024"),
        ("date", "2022", "2024-05"),
        ("source", "policies/travel_2022.pdf", "policies/travel_2025.docx"),
        ("source", "差旅规定2021.pdf", "差旅规定2024.pdf"),
        ("source", "manual-v9.pdf#page=7", "manual-v10.pdf#page=2"),
        ("source", "manual-v2.pdf", "manual-v2.1.pdf"),
        ("source", "https://docs.example/3.9/limits", "https://docs.example/3.12/limits"),
        ("title", "Rates 2024-03", "Rates 2024-11"),
    ],
)
def test_find_current_side_selects_later_revision(field, earlier, later):
    chunks = [make_chunk(**{field: earlier}), make_chunk(**{field: later})]
    assert select_side(*chunks) == 1
    assert select_side(*reversed(chunks)) == 0


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [
        ("date", "2024-05-01", ""),
        ("date", "2024", "2024-05-01"),
        ("date", "2024-05-01T08:00:00", "2024-05-01T09:00:00"),
        ("date", "3/4/2024", "4/3/2024"),
        ("source", "doc1.md", "doc2.md"),
        ("source", "section-3.1.md", "section-3.2.md"),
        ("source", "travel-2022.pdf", "expenses-2025.pdf"),
        ("source", "manual.pdf", "manual-v2.pdf"),
        ("source", "manual-2024.pdf", "manual-v2.pdf"),
    ],
)
def test_find_current_side_without_order_returns_none(field, first, second):
    assert select_side(make_chunk(**{field: first}), make_chunk(**{field: second})) is None


def test_find_current_side_with_date_contradicting_file_name_returns_none():
    chunks = [make_chunk(source="rates-2022.md", date="2025-06-01"), make_chunk(source="rates-2024.md", date="2024")]
    assert select_side(*chunks) is None


def test_find_current_side_uses_latest_chunk_of_each_side():
    chunks = [make_chunk(date=date) for date in ("2020-01-01", "2022-01-01", "2024-01-01")]
    assert find_current_side([ConflictSide("a", (0, 2)), ConflictSide("b", (1,))], chunks) == 0
