import asyncio

import pytest

from evenhand.config.options import Options
from evenhand.detection.conflict import Conflict, ConflictSide, Detection
from evenhand.errors import Overloaded
from evenhand.pipeline import rule_stages
from evenhand.pipeline.plan import SKIP_REASONS
from evenhand.pipeline.planner import MAX_MESSAGE_COUNT, Planner, make_plan
from tests.pipeline.envelopes import BOUNDED
from tests.pipeline.layouts import (
    OTHER,
    PROSE,
    QUESTION,
    make_assistant_message,
    make_chat_request,
    make_tool_exchange,
    make_user_message,
)

RECORDS = [f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155)]
BODY = BOUNDED["brackets"]([*RECORDS, PROSE, PROSE], QUESTION)
LID_CONFLICT = Conflict("lid", "colour", (ConflictSide("red", (0,)), ConflictSide("blue", (1,))), detector="reader")


class RecordingDetector:
    def __init__(self, *conflicts):
        self.conflicts, self.requests = conflicts, []

    async def __call__(self, request):
        self.requests.append(request)
        return Detection(self.conflicts)


async def wait_forever(*_):
    await asyncio.Event().wait()


async def raise_error(*_):
    raise RuntimeError(PROSE)


async def raise_overloaded(*_):
    raise Overloaded("The queue is full.")


def make_retrieval_turn(question, *passages):
    return [make_user_message(question), *make_tool_exchange("search", "\n\n".join(passages))]


def test_shadow_mode_only_analyzes_and_off_mode_does_nothing():
    shadow, off = (make_plan(BODY, Options(mode=mode, disclose="lead")) for mode in ("shadow", "off"))
    assert shadow.request is off.request is BODY
    assert shadow.conflicts == make_plan(BODY).conflicts != ()
    assert (shadow.note, shadow.response_prefix, shadow.groups, shadow.applied) == (None, "", (), ())
    assert (shadow.skipped, off.skipped, off.evidence) == ("mode_shadow", "mode_off", ())
    assert (shadow.unchecked_reason, off.unchecked_reason) == (None, "mode_off")
    assert {shadow.skipped, off.skipped} < set(SKIP_REASONS)


@pytest.mark.parametrize(("stage", "reason"), [("read_all", "stage_failed"), ("find_conflicts", "detector_failed")])
def test_failing_stage_is_unchecked_and_logs_no_evidence(stage, reason, monkeypatch, caplog):
    monkeypatch.setattr(rule_stages, stage, lambda *_: int(PROSE))
    plan = make_plan(BODY)
    assert (plan.unchecked_reason, plan.note) == (reason, None)
    assert "ValueError" in caplog.text
    assert "Ash-5" not in caplog.text


def test_too_many_messages_are_unchecked():
    assert (
        make_plan(make_chat_request(*[make_user_message("Hi")] * (MAX_MESSAGE_COUNT + 1))).unchecked_reason
        == "too_much_text"
    )


@pytest.mark.parametrize(
    ("detector", "fallback"),
    [
        (wait_forever, "reader_timeout"),
        (raise_overloaded, "reader_overloaded"),
        (raise_error, "reader_failed"),
        (None, "reader_missing"),
    ],
)
async def test_unavailable_detector_falls_back_to_rules(detector, fallback, caplog):
    plan = await Planner(detector=detector, timeout_seconds=0.01).make_plan(BODY)
    assert (plan.fallbacks, plan.detector_fallback, plan.unchecked_reason) == ((fallback,), fallback, None)
    assert plan.request == make_plan(BODY).request
    assert "Ash-5" not in caplog.text


async def test_detector_result_replaces_rule_conflicts():
    detector = RecordingDetector()
    plan = await Planner(detector=detector).make_plan(BODY)
    assert detector.requests[0].rule_conflicts == make_plan(BODY).conflicts != ()
    assert (plan.conflicts, plan.note, plan.analysis.detector) == ((), None, "reader")


async def test_detector_gets_history_and_only_current_chunks():
    earlier = [
        *BOUNDED["brackets"]([PROSE, OTHER], QUESTION)["messages"],
        make_assistant_message("155 litres. " * 1000),
    ]
    body = make_chat_request(*earlier, *make_retrieval_turn("And its lid?", "The lid is red.", "The lid is blue."))
    detector = RecordingDetector(LID_CONFLICT)
    plan = await Planner(detector=detector).make_plan(body)
    [request] = detector.requests
    assert [chunk.original for chunk in request.chunks] == ["The lid is red.", "The lid is blue."]
    assert [(turn.role, turn.text[:11]) for turn in request.history] == [
        ("user", QUESTION[:11]),
        ("assistant", "155 litres."),
    ]
    assert len(request.history[1].text) < 1000
    assert [side.evidence for side in plan.conflicts[0].sides] == [(2,), (3,)]


async def test_follow_up_without_retrieval_gets_previous_chunks():
    turns = [
        *make_retrieval_turn("A?", PROSE, OTHER),
        make_assistant_message("A."),
        *make_retrieval_turn("B?", *RECORDS),
    ]
    detector = RecordingDetector()
    await Planner(detector=detector).make_plan(
        make_chat_request(*turns, make_assistant_message("B."), make_user_message("Are you sure?"))
    )
    assert [chunk.original for chunk in detector.requests[0].chunks] == RECORDS


async def test_detector_is_not_called_for_one_chunk():
    detector = RecordingDetector()
    plan = await Planner(detector=detector).make_plan(BOUNDED["brackets"]([PROSE], QUESTION))
    assert (detector.requests, len(plan.evidence), plan.fallbacks, plan.unchecked_reason) == ([], 1, (), None)


def test_stale_rule_conflict_needs_question_about_its_subject():
    earlier = [*make_retrieval_turn(QUESTION, *RECORDS), make_assistant_message("Unclear.")]
    assert not make_plan(make_chat_request(*earlier, make_user_message("What is the volume of a bathtub?"))).conflicts
    assert make_plan(make_chat_request(*earlier, make_user_message("So what is the volume of the Ash-5?"))).note


def test_question_option_replaces_extracted_question():
    plan = make_plan(BOUNDED["brackets"](RECORDS, "And that one?"), Options(question=QUESTION))
    assert plan.question == QUESTION
    assert plan.request["messages"][0]["content"].endswith(f"{plan.note}Question: And that one?")


async def test_dismissed_conflict_is_dropped():
    def is_dismissed(conflict, chunks):
        return chunks[conflict.sides[0].evidence[0]].original == RECORDS[0]

    plan = await Planner(is_dismissed=is_dismissed).make_plan(BODY, Options(detect="rules"))
    assert (plan.conflicts, plan.note, plan.groups) == ((), None, ())


async def test_cancelled_planning_cancels_detector():
    started, stopped = asyncio.Event(), asyncio.Event()

    async def detect_forever(_):
        started.set()
        try:
            await wait_forever()
        finally:
            stopped.set()

    planning = asyncio.create_task(Planner(detector=detect_forever).make_plan(BODY))
    await started.wait()
    planning.cancel()
    with pytest.raises(asyncio.CancelledError):
        await planning
    assert stopped.is_set()


async def test_converter_gets_each_prose_chunk_once():
    calls = []

    async def convert_text(text, target):
        calls.append((text, target))
        return "(Ash-5, volume, 155 litres)"

    plan = await Planner(converter=convert_text).make_plan(BODY, Options(normalize="kg", detect="rules"))
    assert calls == [(PROSE, "kg")]
    assert plan.evidence[2].sent == "(Ash-5, volume, 155 litres)"
    assert plan.evidence[2].document.format == "text"


@pytest.mark.parametrize(
    ("converter", "fallback"), [(wait_forever, "converter_timeout"), (raise_error, "converter_failed")]
)
async def test_unavailable_converter_leaves_prose(converter, fallback, caplog):
    options = Options(normalize="kg", detect="rules")
    plan = await Planner(converter=converter, timeout_seconds=0.01).make_plan(BODY, options)
    assert (plan.fallbacks, plan.evidence[2].sent) == ((fallback,), None)
