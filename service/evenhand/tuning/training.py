"""The training loop: transformers' Trainer, with one training example per device batch."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from evenhand.audit.report.terminal import print_status, show_progress
from evenhand.audit.scoring import ProgressCallback
from evenhand.engine.loading import load_model
from evenhand.errors import SetupError
from evenhand.tuning.directory import TrainingResult, TuningSpec
from evenhand.tuning.distillation import Distiller
from evenhand.tuning.recipes import TrainingExample

_MAX_TOKENS = 2048


def load_distiller(tuning: TuningSpec, device: str) -> Distiller:
    """Load the model with a new adapter. The engine's loader rejects a model that could not be audited afterwards."""
    loaded = load_model(tuning.model, tuning.dtype, device, adapter=None, trainable=True)
    softcap = getattr(loaded.model.config, "attn_logit_softcapping", None)
    loaded.model.set_attn_implementation("eager" if softcap else "sdpa")
    set_seed(tuning.seed)
    lora = LoraConfig(task_type="CAUSAL_LM", r=tuning.rank, lora_alpha=tuning.rank, target_modules="all-linear")
    model = get_peft_model(loaded.model, lora).eval()
    return Distiller(model, loaded.tokenizer, min(loaded.context_length, _MAX_TOKENS), tuning)


def train_adapter(
    distiller: Distiller,
    tuning: TuningSpec,
    examples: Sequence[TrainingExample],
    held_out: Sequence[TrainingExample],
    checkpoints: Path,
    *,
    save_every: int,
    process_count: int,
) -> TrainingResult:
    """Train the distiller's adapter in place, from the latest complete checkpoint if there is one."""
    on_gpu = distiller.model.device.type == "cuda"
    arguments = TrainingArguments(
        output_dir=str(checkpoints),
        max_steps=tuning.steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=tuning.batch // process_count,
        learning_rate=tuning.learning_rate,
        warmup_steps=tuning.steps // 10,
        weight_decay=0.01,
        seed=tuning.seed,
        use_cpu=not on_gpu,
        ddp_find_unused_parameters=False,
        # Examples differ in their number of passes, so a broadcast at each would wait forever.
        ddp_broadcast_buffers=False,
        save_steps=save_every,
        save_total_limit=2,
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    # Several GPUs take a process each. Trainer would otherwise copy the model to all of them at every pass.
    arguments._n_gpu = int(on_gpu)
    with show_progress() as on_progress:
        trainer = _DistillationTrainer(distiller, examples, arguments, on_progress)
        trainer.train(resume_from_checkpoint=_find_latest_checkpoint(checkpoints))
    before, after = _compute_held_out_losses(distiller, held_out)
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    return TrainingResult(losses=losses, held_out_lessons=len(held_out), loss_before=before, loss_after=after)


class _DistillationTrainer(Trainer):  # type: ignore[misc]
    def __init__(
        self, distiller: Distiller, examples: Sequence[TrainingExample], arguments: Any, on_progress: ProgressCallback
    ) -> None:
        super().__init__(
            model=distiller.model,
            args=arguments,
            train_dataset=range(len(examples)),
            data_collator=lambda indexes: {"example": torch.tensor(indexes)},
            callbacks=[_ProgressReporter(on_progress)],
        )
        self.remove_callback(PrinterCallback)
        self.distiller, self.examples = distiller, examples

    def compute_loss(self, model: Any, inputs: dict[str, torch.Tensor], **_: Any) -> torch.Tensor:
        example = self.examples[int(inputs["example"])]
        return self.distiller.compute_loss(model, example, self.distiller.compute_target(example))

    def save_model(self, output_dir: str, **_: Any) -> None:
        if self.args.should_save:
            self.distiller.save_adapter(output_dir)


class _ProgressReporter(TrainerCallback):  # type: ignore[misc]
    def __init__(self, on_progress: ProgressCallback) -> None:
        self.on_progress = on_progress

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step and state.is_world_process_zero:
            print_status(f"Resuming after step {state.global_step}.")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not torch.tensor(logs.get("loss", 0.0)).isfinite():
            raise SetupError("The loss is no longer finite. Start again with a lower --learning-rate.")
        if state.is_world_process_zero:
            self.on_progress("Training", state.global_step, state.max_steps)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            loss = fmean(line["loss"] for line in state.log_history[-state.save_steps :])
            print_status(f"Step {state.global_step} of {state.max_steps} is saved. Loss: {loss:.4f}.")


def _find_latest_checkpoint(checkpoints: Path) -> str | None:
    """Trainer writes the state file last, so a checkpoint is complete if that file parses."""
    steps = {}
    for state in checkpoints.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
    return steps[max(steps)] if steps else None


@torch.no_grad()
def _compute_held_out_losses(distiller: Distiller, examples: Sequence[TrainingExample]) -> tuple[float, float]:
    model, before, after = distiller.model.eval(), [], []
    for example in examples:
        target = distiller.compute_target(example)
        with model.disable_adapter():
            before.append(float(distiller.compute_loss(model, example, target)))
        after.append(float(distiller.compute_loss(model, example, target)))
    return fmean(before), fmean(after)
