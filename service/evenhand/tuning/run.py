"""The implementation of `evenhand tune`: training, then an audit. Both resume an interrupted run."""

import gc
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path

import torch
from accelerate import PartialState  # type: ignore[import-untyped]

from evenhand.audit.evidence import UnusableCaseError
from evenhand.audit.report.terminal import print_status, show_progress
from evenhand.datasets.cases import ConflictCase
from evenhand.datasets.conflictbank import COUNTERCLAIMS, DEFAULT_COUNTERCLAIMS
from evenhand.errors import BadRequest, SetupError
from evenhand.protocol.serialization import encode_json
from evenhand.tuning import training
from evenhand.tuning.directory import FORMAT_VERSION, AdapterDirectory, TrainingResult, TuningManifest, TuningSpec
from evenhand.tuning.distillation import Distiller
from evenhand.tuning.evaluation import audit_adapter
from evenhand.tuning.recipes import TrainingExample, build_example, get_recipe
from evenhand.tuning.split import CaseSplit, split_cases

_MAX_HELD_OUT_COUNT = 32


def tune_adapter(
    spec: TuningSpec, output_directory: Path, data: Sequence[str] = (), *, case_count: int = 200, save_every: int = 10
) -> int:
    """Train an adapter, audit it on `case_count` held-out cases, and return the exit code."""
    # Without a GPU, accelerate joins torchrun's processes only if `cpu` is set.
    world = PartialState(cpu=not torch.cuda.is_available())
    if spec.batch % world.num_processes:
        raise SetupError(f"--batch must be a multiple of the number of processes, {world.num_processes}.")
    directory = AdapterDirectory(output_directory)
    split, manifest = _prepare_run(spec, directory, data, case_count)
    with directory.acquire_lock() if world.is_main_process else nullcontext():
        result = manifest.result or _train_and_save(manifest, directory, split, save_every, world)
        world.destroy_process_group()
        if not world.is_main_process:
            return 0
        shutil.rmtree(directory.checkpoints, ignore_errors=True)
        losses = f"{result.loss_before:.4f} without it, {result.loss_after:.4f} with it"
        print_status(
            f"The adapter is in {directory.path}. Loss on {result.held_out_count} held-out examples: {losses}."
        )
        if not case_count:
            return 0
        # The engine sizes its cache by the free memory.
        gc.collect()
        torch.cuda.empty_cache()
        return audit_adapter(
            spec, directory.path, [*split.held_out[:case_count], *split.questions[:case_count]], case_count
        )


def export_corpus(spec: TuningSpec, output_directory: Path, data: Sequence[str] = ()) -> int:
    """Write each teacher prompt with its example's target probabilities, instead of training."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SetupError("--export runs in one process. Start it without torchrun.")
    directory = AdapterDirectory(output_directory)
    split, manifest = _prepare_run(spec, directory, data, case_count=0)
    with directory.acquire_lock(), show_progress() as on_progress:
        distiller = training.load_distiller(spec, "auto")
        examples = _build_examples(distiller, spec, split.training, spec.example_count)
        directory.write_manifest(manifest)
        written_ids = {entry["id"] for entry in directory.corpus}
        for index, example in enumerate(examples):
            by_id = {f"{index}/{item.trial.condition.name}/{item.trial.arrangement}": item for item in example.teacher}
            if pending := {key: item for key, item in by_id.items() if key not in written_ids}:
                probabilities = distiller.compute_target(example).sides[0].exp().tolist()
                for key, item in pending.items():
                    entry = {"format_version": FORMAT_VERSION, "id": key, "entity": item.trial.case.entity}
                    target = dict(sorted(zip(item.labels, probabilities, strict=True)))
                    prefix = {"lead": item.prompt.response_prefix} if item.prompt.response_prefix else {}
                    directory.corpus.append_entry(
                        entry | {"messages": item.prompt.messages, **prefix, "target": target}
                    )
            on_progress("Exporting", index + 1, len(examples))
    print_status(f"The corpus is in {directory.corpus.path}.")
    return 0


def _prepare_run(
    spec: TuningSpec, directory: AdapterDirectory, data: Sequence[str], case_count: int
) -> tuple[CaseSplit, TuningManifest]:
    stored = directory.find_manifest()
    # A stored run may have been trained on all of ConflictBank's counterclaims.
    for counterclaims in (DEFAULT_COUNTERCLAIMS, COUNTERCLAIMS):
        split = split_cases(data, spec.example_count, max(case_count, _MAX_HELD_OUT_COUNT), spec.seed, counterclaims)
        digest = hashlib.sha256(encode_json({"cases": [case.serialize() for case in split.training]})).hexdigest()
        if stored is None or stored.cases_digest == digest:
            break
    if stored:
        directory.check_settings(stored.spec, spec, is_same_data=stored.cases_digest == digest)
    return split, stored or TuningManifest(tuning=spec, data=digest)


def _train_and_save(
    manifest: TuningManifest, directory: AdapterDirectory, split: CaseSplit, save_every: int, world: PartialState
) -> TrainingResult:
    spec = manifest.spec
    distiller = training.load_distiller(spec, str(world.device))
    examples = _build_examples(distiller, spec, split.training, spec.example_count)
    # Evaluation must not dominate a short run.
    held_out_count = min(spec.example_count // 4 + 1, _MAX_HELD_OUT_COUNT)
    held_out = _build_examples(distiller, spec, split.held_out[:_MAX_HELD_OUT_COUNT], held_out_count)
    # Written only after loading, so that a mistyped model name does not reserve the directory.
    if world.is_main_process:
        directory.write_manifest(manifest)
    world.wait_for_everyone()
    result = training.train_adapter(
        distiller,
        spec,
        examples,
        held_out,
        directory.checkpoints,
        save_every=save_every,
        process_count=world.num_processes,
    )
    if world.is_main_process:
        distiller.save_adapter(str(directory.path))
        directory.write_manifest(manifest.model_copy(update={"result": result}))
    return result


def _build_examples(
    distiller: Distiller, spec: TuningSpec, cases: Sequence[ConflictCase], count: int
) -> list[TrainingExample]:
    """Build `count` examples by cycling through `cases`, skipping the unusable ones."""
    examples: list[TrainingExample] = []
    skip_reasons: Counter[str] = Counter()
    recipe, failure_count = get_recipe(spec.recipe, spec.choice), 0
    for case in cycle(cases):
        try:
            example = build_example(recipe, case, len(examples), spec.seed)
            for prompt in (*example.teacher, *example.student):
                distiller.encode_prompt(prompt)
        except (UnusableCaseError, BadRequest) as error:
            is_too_long = isinstance(error, BadRequest) and error.code == "context_length_exceeded"
            skip_reasons["the prompt is too long" if is_too_long else str(error).rstrip(".")] += 1
            if (failure_count := failure_count + 1) == len(cases):
                raise SetupError(f"No case can be trained on: {'; '.join(skip_reasons)}.") from None
            continue
        examples.append(example)
        failure_count = 0
        if len(examples) == count:
            break
    for reason, skip_count in skip_reasons.items():
        print_status(f"Skipped a case {skip_count} times: {reason}.")
    return examples
