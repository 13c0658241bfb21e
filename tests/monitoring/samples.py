import time

import orjson

from evenhand.detection.conflict import Conflict, ConflictSide, Detection, DetectionRequest
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.monitoring.conflict_log.entries import create_entry
from evenhand.monitoring.monitor import Exchange
from evenhand.pipeline.plan import Analysis, Plan
from evenhand_normalizers import Document

QUESTION = "When did it open?"


def make_conflict(*sides):
    return Conflict("Orlen Tower", "opened", tuple(ConflictSide(value, indexes) for value, indexes in sides))


CONFLICT = make_conflict(("1911", (0,)), ("1913", (1,)))


def make_chunk(text="secret text", format_name="text", **fields):
    return EvidenceChunk(0, text, Document(text, format_name, ()), text, **fields)


def make_plan(*formats, conflicts=(CONFLICT,), doubtful=(), detector="rules", **fields):
    chunks = tuple(make_chunk(format_name=name, source=f"{name}.md") for name in formats or ("text", "table"))
    return Plan({}, Analysis(QUESTION, chunks, Detection(conflicts, doubtful), detector), **fields)


def make_exchange(*texts, model="m", arm="treated", finish_reason="stop", **fields):
    choices = [
        {"index": index, "message": {"content": text}, "finish_reason": finish_reason}
        for index, text in enumerate(texts)
    ]
    return Exchange(model, arm, orjson.dumps({"choices": choices}), **fields)


def make_entry(
    sources=("a.md", "b.md"), values=("1911", "1913"), *, verdict="both", age=0, question=QUESTION, **fields
):
    quotes = [f"It opened in {value}." for value in values]
    chunks = tuple(make_chunk(quote, source=source, date="2024") for quote, source in zip(quotes, sources, strict=True))
    sides = tuple(ConflictSide(value, (index,), quotes[index]) for index, value in enumerate(values))
    fields = {"request_id": "r1", "caller": "", "model": "m", "is_doubtful": False} | fields
    conflict, request = Conflict("Orlen Tower", "opened", sides), DetectionRequest(question, chunks)
    return create_entry(conflict, request, timestamp=time.time() - age, **fields)._replace(verdict=verdict)


def get_counts(registry, name="answers"):
    """Return the non-zero values of a counter, by the values of its labels other than `model`."""
    return {
        tuple(value for label, value in sample.labels.items() if label != "model"): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name == f"evenhand_{name}_total" and sample.value
    }
