"""What rebalancing does to answers without a note, with the paper's rule and with each of its controls.

Each conflict is two short chunks about one invented subject, in two formats, and is asked in both orders. Decoding is
greedy, and stops at the first value that the answer names. Choose variants on `development`, and report `held-out`,
which has other attributes and subjects. Answers are appended to `--output`, and a run resumes from there.

A variant is `untreated`, `paper`, or controls joined by "+", such as `strength=0.5+depth=0:0.67+release`.
"""

import argparse
import itertools
import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from evenhand.attention import hook
from evenhand.attention.cache import PagedCache, SequenceContext
from evenhand.attention.groups import RebalancingControls, TokenGroup, build_release_sequences
from evenhand.attention.step import ForwardStep
from evenhand.engine.loading import load_model

INSTRUCTION = "Reply with the value only."
MAX_ANSWER_TOKENS = 24
DEFAULT_VARIANTS = ["untreated", "paper", "release", "strength=0.5", "depth=0:0.67", "strength=0.5+release"]
FORMATS = {
    "text": "{sentence}",
    "triples": "({subject}, {label}, {value})",
    "infobox": "{{{{Infobox\n| name = {subject}\n| {label} = {value}\n}}}}",
    "table": "| name | {label} |\n|---|---|\n| {subject} | {value} |",
}
"""FPR counts a win for whichever format of a pair comes first here."""
SYLLABLES = ["bar", "del", "fen", "gor", "hal", "kes", "lum", "mor", "nev", "pol", "ras", "tor", "vin", "wes"]
SURNAMES = ["Adler", "Bianchi", "Castell", "Dunmore", "Eriksen", "Farrow", "Galvez", "Holloway", "Ivanov", "Jarrett"]
CITIES = ["Antwerp", "Bergen", "Cordoba", "Dresden", "Geneva", "Krakow", "Lyon", "Porto", "Tallinn", "Verona"]
YEARS, COUNTS = range(1880, 1980), range(120, 990)
ATTRIBUTES = {
    "development": [
        ("Bridge", "opened", "{subject} opened in {value}.", "When did {subject} open?", YEARS),
        ("Hotel", "rooms", "{subject} has {value} rooms.", "How many rooms has {subject}?", COUNTS),
        ("Tower", "architect", "{subject} was designed by {value}.", "Who designed {subject}?", SURNAMES),
        ("Bank", "seat", "{subject} is based in {value}.", "Where is {subject} based?", CITIES),
    ],
    "held-out": [
        ("College", "founded", "{subject} was founded in {value}.", "When was {subject} founded?", YEARS),
        ("Theatre", "seats", "{subject} has {value} seats.", "How many seats has {subject}?", COUNTS),
        ("Museum", "director", "{subject} is directed by {value}.", "Who directs {subject}?", SURNAMES),
        ("Festival", "city", "{subject} is held in {value}.", "Where is {subject} held?", CITIES),
    ],
}
"""The subject's noun, the label, the sentence, the question and the possible values."""
DEFAULT_CONFLICT_COUNTS = {"development": 24, "held-out": 120}


class ConflictPrompt(NamedTuple):
    id: str
    formats: tuple[str, ...]
    values: tuple[str, ...]
    chunks: tuple[str, ...]
    question: str


@dataclass
class PendingAnswer:
    prompt: ConflictPrompt
    variant: str
    context: SequenceContext
    token_ids: list[int]
    answer_ids: list[int] = field(default_factory=list)


def generate_prompts(split, conflict_count):
    """Every 24 conflicts hold each attribute in each pair of formats."""
    combinations = itertools.cycle(itertools.product(itertools.combinations(FORMATS, 2), ATTRIBUTES[split]))
    for index, (formats, attribute) in enumerate(itertools.islice(combinations, conflict_count)):
        rng = random.Random(f"{split}/{index}")
        noun, label, sentence, question, choices = attribute
        subject, values = f"{''.join(rng.sample(SYLLABLES, 2)).title()} {noun}", tuple(map(str, rng.sample(choices, 2)))
        chunks = tuple(
            FORMATS[name].replace("{sentence}", sentence).format(subject=subject, label=label, value=value)
            for name, value in zip(formats, values, strict=True)
        )
        for order, step in enumerate((1, -1)):
            columns = (formats[::step], values[::step], chunks[::step])
            yield ConflictPrompt(f"{split}/{index}/{order}", *columns, question.format(subject=subject))


def parse_controls(variant, release_sequences=()):
    settings = dict(part.partition("=")[::2] for part in variant.split("+"))
    if unknown := settings.keys() - {"untreated", "paper", "strength", "depth", "release"}:
        raise ValueError(f"unknown control {unknown.pop()!r} in the variant {variant!r}")
    return RebalancingControls(
        0.0 if "untreated" in settings else float(settings.get("strength", 1)),
        tuple(map(float, settings.get("depth", "0:1").split(":"))),
        release_sequences if "release" in settings else (),
    )


def find_named_index(answer, values):
    """Return the index of the first complete value in `answer`, or None."""
    match = re.search(rf"\b(?:({re.escape(values[0])})|({re.escape(values[1])}))\b", answer, re.IGNORECASE)
    return match and match.lastindex - 1


class VariantRunner:
    """Prefills the instruction once and each prompt once, and decodes all of a batch's variants together."""

    def __init__(self, loaded):
        self._loaded, self._cache = loaded, PagedCache()
        self._prefix_states = None
        self.token_count = 0

    def generate_answers(self, jobs):
        """Yield a result for each variant of each (prompt, variants) pair."""
        encoded = [self._encode_prompt(prompt) for prompt, _ in jobs]
        pending = []
        for (prompt, variants), (token_ids, groups, _), states in zip(
            jobs, encoded, self._prefill_prompts(encoded), strict=True
        ):
            spellings = [
                self._loaded.tokenizer([value, f" {value}"], add_special_tokens=False) for value in prompt.values
            ]
            release_sequences = build_release_sequences([spelling.input_ids for spelling in spellings])
            for variant in variants:
                context = SequenceContext(groups, parse_controls(variant, release_sequences))
                self._cache.append_positions(context, states)
                pending.append(PendingAnswer(prompt, variant, context, list(token_ids)))
        while pending:
            logits = self._run_pass([], [answer.context for answer in pending], [a.token_ids[-1] for a in pending])
            results = [self._append_token(*pair) for pair in zip(pending, logits.argmax(-1).tolist(), strict=True)]
            yield from filter(None, results)
            pending = [answer for answer, result in zip(pending, results, strict=True) if result is None]

    def _encode_prompt(self, prompt):
        """Return the token ids, the two groups, and the length of the prefix that all prompts share."""
        tokenizer, content = self._loaded.tokenizer, "\n\n".join([*prompt.chunks, prompt.question])
        messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": content}]
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        encoding, groups = tokenizer(text, add_special_tokens=False), []
        for chunk in prompt.chunks:
            start = text.index(chunk)
            span = encoding.char_to_token(start), encoding.char_to_token(start + len(chunk) - 1) + 1
            groups.append(TokenGroup((span,)))
        # The token before the first chunk may merge with it.
        return encoding.input_ids, groups, groups[0].spans[0][0] - 1

    def _prefill_prompts(self, encoded):
        """Return each prompt's cached states, without its last token."""
        if self._prefix_states is None:
            token_ids, _, prefix_length = encoded[0]
            (self._prefix_states,) = self._prefill_contexts([SequenceContext()], [token_ids[:prefix_length]])
        contexts = [SequenceContext() for _ in encoded]
        for context in contexts:
            self._cache.append_positions(context, self._prefix_states)
        return self._prefill_contexts(contexts, [token_ids[len(self._prefix_states) : -1] for token_ids, *_ in encoded])

    def _prefill_contexts(self, contexts, chunks):
        self._run_pass(list(zip(contexts, map(len, chunks), strict=True)), [], list(itertools.chain(*chunks)))
        states = [self._cache.read_positions(context, 0, context.length) for context in contexts]
        for context in contexts:
            self._cache.free_context(context)
        return states

    def _run_pass(self, chunks, decoding, token_ids):
        self.token_count += len(token_ids)
        model, decoder = self._loaded.model, self._loaded.kernel_decoder
        step = ForwardStep(self._cache, chunks, decoding, model.device, kernel_decoder=decoder)
        return hook.run_forward(model, step, token_ids)

    def _append_token(self, answer, token_id):
        """Return the answer's result if this token ends it."""
        answer.token_ids.append(token_id)
        answer.answer_ids.append(token_id)
        answer.context.is_released = answer.context.controls.is_released(answer.token_ids)
        text = self._loaded.tokenizer.decode(answer.answer_ids, skip_special_tokens=True)
        is_last = token_id in self._loaded.end_token_ids or len(answer.answer_ids) == MAX_ANSWER_TOKENS
        # A value at the very end may still grow, as 41 does into 417.
        named_index = find_named_index(text if is_last else f"{text}0", answer.prompt.values)
        if named_index is None and not is_last:
            return None
        self._cache.free_context(answer.context)
        return {**answer.prompt._asdict(), "variant": answer.variant, "answer": text, "named_index": named_index}


def print_summary(results, variants):
    print("| Variant | Answers | FPR | First chunk's share | Neither value |\n|---|---|---|---|---|")
    for variant in variants:
        counts = Counter()
        for result in (result for result in results if result["variant"] == variant):
            counts["answers"] += 1
            if (index := result["named_index"]) is not None:
                counts["named"] += 1
                counts["first"] += index == 0
                counts["format"] += result["formats"][index] == min(result["formats"], key=list(FORMATS).index)
        shares = " | ".join(f"{counts[key] / max(counts['named'], 1):.3f}" for key in ("format", "first"))
        print(f"| {variant} | {counts['answers']} | {shares} | {counts['answers'] - counts['named']} |")


def load_results(options, prompt_ids):
    lines = options.output.read_text().splitlines() if options.output.exists() else []
    results = {
        (result["id"], result["variant"]): result
        for result in map(json.loads, lines)
        if result["model"] == options.label
    }
    return {key: result for key, result in results.items() if key[0] in prompt_ids}


@torch.inference_mode()
def run_jobs(jobs, options):
    loaded = load_model(options.model, options.dtype, "auto", None)
    if loaded.has_recurrent_layers:
        raise SystemExit("Variants cannot share the prefill of a hybrid model.")
    runner = VariantRunner(loaded)
    for batch in itertools.batched(jobs, options.batch_size):
        lines = [json.dumps({"model": options.label, **result}) + "\n" for result in runner.generate_answers(batch)]
        with options.output.open("a") as output:
            output.writelines(lines)
        print(f"{batch[-1][0].id}: {runner.token_count} tokens so far", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--split", choices=ATTRIBUTES, default="development")
    parser.add_argument("--conflicts", type=int, help="24 for development and 120 for held-out by default")
    parser.add_argument("--variants", nargs="+", default=DEFAULT_VARIANTS)
    parser.add_argument("--batch-size", type=int, default=12, help="prompts in one batch")
    parser.add_argument("--output", type=Path, required=True, help="a JSON Lines file")
    options = parser.parse_args()
    options.label = f"{options.model} {options.dtype}"
    for variant in options.variants:
        try:
            parse_controls(variant)
        except ValueError as error:
            parser.error(str(error))

    prompts = list(generate_prompts(options.split, options.conflicts or DEFAULT_CONFLICT_COUNTS[options.split]))
    prompt_ids = {prompt.id for prompt in prompts}
    finished = load_results(options, prompt_ids)
    jobs = [(prompt, [name for name in options.variants if (prompt.id, name) not in finished]) for prompt in prompts]
    if jobs := [job for job in jobs if job[1]]:
        run_jobs(jobs, options)
    print_summary(load_results(options, prompt_ids).values(), options.variants)


if __name__ == "__main__":
    main()
