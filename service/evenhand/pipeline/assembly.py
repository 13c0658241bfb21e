"""The last stage: adds the note, the response prefix and the attention groups to the rewritten chunks."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.pipeline import disclosure
from evenhand.pipeline.attention_groups import group_chunks, group_sides
from evenhand.pipeline.plan import Fallback, Plan, Rewrite
from evenhand.pipeline.rule_stages import RuleResult
from evenhand.protocol.spans import AttentionGroup, TextSpan
from evenhand.protocol.texts import TextEdit, apply_edits, get_message_index, get_part_index, get_value


def assemble_plan(
    body: Mapping[str, Any], rules: RuleResult, options: Options, policy: Policy, fallbacks: tuple[Fallback, ...]
) -> Plan:
    """Build the plan for `rules.analysis`. `fallbacks` are those of the earlier stages."""
    analysis, chunks = rules.analysis, rules.rewritten_chunks
    if analysis.detector is None:
        fallbacks = ("detector_failed", *fallbacks)
    if options.mode == "shadow":
        return Plan(body, analysis, None, "mode_shadow", rules.seconds, fallbacks)
    start_time = perf_counter()
    policy = policy.overlay_source_weights(options.source_weights)
    has_set_format = rules.question is None or rules.question.has_parsed_answer or disclosure.has_set_format(body)
    note = None if options.disclose == "off" else _make_note_edit(body, rules, policy, has_set_format)
    edits = (*rules.edits, note) if note else rules.edits
    request, starts = apply_edits(body, edits)
    response_prefix, prefix_fallbacks = _select_prefix(body, rules, options, has_set_format) if note else ("", ())
    groups, group_fallbacks = _select_groups(rules, starts, options, policy, has_set_format)
    fallbacks += prefix_fallbacks + group_fallbacks
    applied = (*rules.applied, "disclose") if note else rules.applied
    rewrite = Rewrite(request, edits, chunks, groups, note.text if note else None, response_prefix, applied)
    seconds = {**rules.seconds, "rewrite": rules.seconds["rewrite"] + perf_counter() - start_time}
    skipped = "nothing_to_change" if request is body and not groups else None
    return Plan(body, analysis, rewrite, skipped, seconds, fallbacks)


def _make_note_edit(
    body: Mapping[str, Any], rules: RuleResult, policy: Policy, has_set_format: bool
) -> TextEdit | None:
    question, detection = rules.question, rules.analysis.detection
    if question is None or not (detection.conflicts or detection.doubtful_conflicts):
        return None
    text = disclosure.write_note(detection, rules.rewritten_chunks, policy, has_set_format=has_set_format)
    if not text:
        return None
    if question.offset and get_value(body, question.path)[question.offset - 1] != "\n":
        text = "\n\n" + text
    return TextEdit(question.path, question.offset, question.offset, text)


def _select_prefix(
    body: Mapping[str, Any], rules: RuleResult, options: Options, has_set_format: bool
) -> tuple[str, tuple[Fallback, ...]]:
    if options.disclose != "lead" or not rules.analysis.detection.conflicts:
        return "", ()
    if has_set_format or not disclosure.allows_response_prefix(body):
        return "", ("lead_unsafe",)
    return disclosure.RESPONSE_PREFIX, ()


def _select_groups(
    rules: RuleResult, starts: Mapping[TextEdit, int], options: Options, policy: Policy, has_set_format: bool
) -> tuple[tuple[AttentionGroup, ...], tuple[Fallback, ...]]:
    chunks, conflicts = rules.rewritten_chunks, rules.analysis.detection.conflicts
    if options.rebalance == "all":
        return group_chunks(chunks, _get_chunk_spans(rules.edits, starts), policy), ()
    if options.rebalance == "off" or not conflicts:
        return (), ()
    if has_set_format and options.disclose != "off":
        # A model that must give one value, and attends to two equally, often splices them into a third.
        return (), ("rebalance_unsafe",)
    # The rule balances all groups against each other, so a second conflict would take attention from the first.
    groups = group_sides(conflicts[0], chunks, _get_chunk_spans(rules.edits, starts), policy)
    return groups, () if groups else ("sides_inseparable",)


def _get_chunk_spans(edits: Sequence[TextEdit], starts: Mapping[TextEdit, int]) -> list[TextSpan | None]:
    """Return each chunk's span in the rewritten request, or None for a chunk outside the messages."""
    spans: list[TextSpan | None] = []
    for edit in edits:
        message, start = get_message_index(edit.path), starts[edit]
        spans.append(
            None if message is None else TextSpan(message, get_part_index(edit.path), start, start + len(edit.text))
        )
    return spans
