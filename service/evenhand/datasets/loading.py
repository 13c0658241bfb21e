"""Loads cases from users' files, public data sets and captured traffic."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evenhand.datasets.cases import (
    CASE_ADAPTER,
    Case,
    CaseClaim,
    CaseFact,
    CaseKind,
    CasePassage,
    ConflictCase,
    QuestionCase,
    RequestCase,
    render_markdown_table,
)
from evenhand.datasets.conflictbank import (
    DEFAULT_COUNTERCLAIMS,
    Counterclaim,
    download_conflictbank,
    parse_conflictbank_row,
)
from evenhand.datasets.rows import read_rows
from evenhand.errors import SetupError, format_validation_errors
from evenhand.monitoring.capture import CAPTURE_VERSION, list_segments

_Fields = Mapping[str, Any]


def sample_cases(
    sources: Sequence[str],
    kinds: Iterable[CaseKind],
    count: int,
    seed: int = 0,
    counterclaims: Collection[Counterclaim] = DEFAULT_COUNTERCLAIMS,
) -> dict[CaseKind, list[Case]]:
    """Return up to `count` cases of each of `kinds`. The sample does not depend on the order of the rows."""
    # Keeping the lowest hashes samples a file of any size in one pass.
    by_kind: dict[CaseKind, dict[bytes, Case]] = {kind: {} for kind in kinds}
    for case in (case for source in sources for case in read_cases(source, counterclaims)):
        for kind, by_hash in by_kind.items():
            if case.kind == kind or (case.kind, kind) == ("multihop", "question"):
                by_hash[hashlib.sha256(f"{seed} {case.id}".encode()).digest()] = case
                if len(by_hash) > 2 * count:
                    by_kind[kind] = {key: by_hash[key] for key in sorted(by_hash)[:count]}
    return {kind: [by_hash[key] for key in sorted(by_hash)[:count]] for kind, by_hash in by_kind.items()}


def read_cases(source: str, counterclaims: Collection[Counterclaim] = DEFAULT_COUNTERCLAIMS) -> Iterator[Case]:
    """Yield every case in `source`: a file, a capture directory, or the name `conflictbank`."""
    path = download_conflictbank() if source == "conflictbank" else Path(source)
    for file in list_segments(path) if path.is_dir() else [path]:
        for location, fields in read_rows(file, is_growing=path.is_dir()):
            try:
                yield from map(_add_content_id, _parse_row(fields, counterclaims))
            except KeyError as error:
                raise SetupError(f"{location}: {error.args[0]!r} is missing or empty.") from None
            except ValidationError as error:
                raise SetupError(f"{location}: {format_validation_errors(error.errors())}") from None
            except (ValueError, TypeError, AttributeError, IndexError) as error:
                raise SetupError(f"{location}: {error}.") from None


def _add_content_id(case: Case) -> Case:
    """Append a hash of the content to the id, so that ids are unique across files and change with the case."""
    digest = hashlib.sha256(json.dumps(case.serialize(), sort_keys=True).encode()).hexdigest()[:12]
    case_id = f"{case.id}-{digest}".lstrip("-")
    return case.model_copy(update={"id": case_id, "entity": case.entity or case_id})


def _parse_row(row: _Fields, counterclaims: Collection[Counterclaim]) -> Iterable[Case]:
    if "evenhand_capture" in row:
        if row["evenhand_capture"] > CAPTURE_VERSION:
            raise ValueError(f"capture format version {row['evenhand_capture']} needs a later release of Evenhand")
        return [RequestCase(id="", entity="", request=row["request"], marks=row["marks"])]
    if "messages" in row:
        request = {name: row[name] for name in ("messages", "documents") if name in row}
        return [RequestCase(id="", entity="", request=request)]
    if "claims" in row or {"kind", "passages"} <= row.keys():
        return [CASE_ADAPTER.validate_python(row)]
    if "default_evidence" in row:
        return parse_conflictbank_row(row, counterclaims)
    if "evidence" in row:
        return _parse_labelled_evidence(row)
    if "cells" in row or "paragraphs" in row or ("answer" in row and not row.get("value_a")):
        return _parse_questions(row)
    return [_parse_conflict(row)]


def _get_text(row: _Fields, name: str, *, required: bool = True) -> str:
    value = row.get(name)
    if isinstance(value, list | dict):
        raise TypeError(f"{name!r} must be text or a number")
    text = "" if value is None else str(value).strip()
    if required and not text:
        raise KeyError(name)
    return text


def _get_identifiers(row: _Fields) -> dict[str, Any]:
    entity = row["entities"][0] if row.get("entities") else _get_text(row, "subject", required=False)
    return {"entity": entity} | {name: _get_text(row, name, required=False) for name in ("id", "domain")}


def _parse_conflict(row: _Fields) -> ConflictCase:
    question, *values = (_get_text(row, name) for name in ("question", "value_a", "value_b"))
    if values[0].casefold() == values[1].casefold():
        raise ValueError("value_a and value_b are the same, so there is no conflict")
    passages = [_get_text(row, name, required=False) for name in ("passage_a", "passage_b")]
    # Without passages, the evidence is generated from the subject and the attribute.
    subject, attribute = (_get_text(row, name, required=not all(passages)) for name in ("subject", "attribute"))
    first, second = (
        CaseClaim(value=value, passages=(passage,) if passage else ())
        for value, passage in zip(values, passages, strict=True)
    )
    if not isinstance(facts := row.get("facts") or {}, dict):
        raise TypeError("'facts' must be a JSON object of attributes and values, so it needs a JSON file")
    return ConflictCase(
        **_get_identifiers(row),
        subject=subject,
        attribute=attribute,
        question=question,
        claims=(first, second),
        facts=tuple(CaseFact(attribute=name, value=str(value)) for name, value in facts.items()),
    )


def _parse_labelled_evidence(row: _Fields) -> list[Case]:
    """Parse a row whose `evidence` lists the indexes of the `answers` that each passage supports."""
    answers, identifiers = [str(answer) for answer in row["answers"]], _get_identifiers(row)
    if len(answers) == 1:
        return [_build_question(row, row, [CasePassage(text=passage["text"]) for passage in row["evidence"]])]
    if row.get("kind") == "ambiguous":  # The answers are about different entities with one name.
        return []
    false_answers = row.get("meta", {}).get("wrong", ())
    order = sorted(range(len(answers)), key=lambda index: answers[index] in false_answers)
    first, last = (
        CaseClaim(value=answers[index], passages=tuple(p["text"] for p in row["evidence"] if p["supports"] == [index]))
        for index in (order[0], order[-1])
    )
    if not first.passages or not last.passages or first.passages == last.passages:
        return []
    question = _get_text(row, "question")
    return [ConflictCase(**identifiers, subject=identifiers["entity"], question=question, claims=(first, last))]


def _parse_questions(row: _Fields) -> list[QuestionCase]:
    if "cells" in row:
        texts = [render_markdown_table(row["cells"]), *row.get("paragraphs", ())]
        return [_build_question(row, pair, [CasePassage(text=text) for text in texts]) for pair in row["qa"]]
    if "paragraphs" in row:
        passages = [CasePassage(text=item["text"], title=item.get("title", "")) for item in row["paragraphs"]]
        return [_build_question(row, row, passages).model_copy(update={"kind": "multihop"})]
    texts = row.get("passages") or [value for name, value in row.items() if name.startswith("passage") and value]
    if not texts or isinstance(texts, str):
        raise ValueError("a question with an answer needs a list of passages, or columns passage_1, passage_2")
    return [_build_question(row, row, [CasePassage(text=text) for text in texts])]


def _build_question(row: _Fields, question_answer: _Fields, passages: Sequence[CasePassage]) -> QuestionCase:
    answers = question_answer.get("answers", question_answer.get("answer"))
    if answers in (None, "", []):
        raise KeyError("answer")
    return QuestionCase(
        **_get_identifiers(row),
        question=_get_text(question_answer, "question"),
        answers=tuple(map(str, answers if isinstance(answers, list) else [answers])),
        passages=tuple(passages),
    )
