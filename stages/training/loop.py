"""The training loop of every task: time limit, validation, progress and resumption."""

import io
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stages.training.task import Task, compute_warm_up_factor
from stages.training.trainer import STEPS_BEFORE_CAPTURE, create_trainer
from stages.utils.errors import InputError, check_format_version
from stages.utils.files import write_atomic
from stages.utils.outputs import Output, reserve_outputs

RESUME_VERSION = 2  # In version 1, the names of shipped weights and recipes mean release 0.1.0's.
STEPS_PER_SAVE = 100
UNTIMED_STEP_COUNT = STEPS_BEFORE_CAPTURE + 1  # These steps include compilation.


class _ResumeFile(Output):
    """The saved state of unfinished training, which `resume` requires and `overwrite` discards."""

    def __init__(self, path: Path, resume: bool) -> None:
        super().__init__(path)
        self.resume = resume

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        if self.resume and not self.path.exists():
            raise InputError(f"there is no {self.path} to resume from")
        if self.path.exists() and not (self.resume or overwrite):
            raise InputError(f"{self.path} holds unfinished training; add --resume, or --overwrite")


def train(
    task: Task,
    output: Path,
    *,
    resume: bool,
    overwrite: bool,
    trust_output: Path | None = None,
    minutes: float | None = None,
    inputs: Iterable[Path] = (),
) -> None:
    """Train to the recipe's last step, then write `output`.

    Until then, the training state is saved periodically to `<output>.resume`.

    Args:
        trust_output: The file for the task's error network, if it trains one.
        minutes: A limit on the wall-clock time, loading and compilation included. If the recipe's
            steps would take longer, the schedule skips steps, so that it still runs to its end.
        inputs: Files besides the task's dataset that no output may replace.
    """
    deadline = None if minutes is None else time.monotonic() + 60 * minutes
    resume_path = get_resume_path(output)
    outputs = [output, trust_output, _ResumeFile(resume_path, resume)]
    dataset_paths = [item.path for item in (*task.training_items, *task.held_out)]
    with reserve_outputs(outputs, [*dataset_paths, *inputs], overwrite):
        for network in task.get_trained_networks():
            network.provenance["recipe"] = task.recipe.model_dump()
            network.record_training_files(item.key for item in task.training_items)
        steps_run = _run_steps(task, resume_path, resume, deadline)
        task.finish_training()

        for network in task.get_trained_networks():
            network.round_weights()
            if minutes is not None:
                network.provenance["time_limit"] = {"minutes": minutes, "steps_run": steps_run}
        task.network.save(output)
        if task.error_network and trust_output:
            task.error_network.provenance["sr"] = task.network.compute_fingerprint()
            task.error_network.save(trust_output)
        resume_path.unlink(missing_ok=True)


def get_resume_path(output: Path) -> Path:
    """Return the file that holds the unfinished training of `output`."""
    return output.with_name(output.name + ".resume")


def read_resume_state(path: Path) -> dict[str, Any]:
    """Read a resume file, or raise InputError if it is corrupt or too new."""
    try:
        state: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged; start again with --overwrite") from error
    check_format_version(state["version"], RESUME_VERSION, path)
    return state


def iterate_schedule(completed_step: int, last_step: int, deadline: float | None) -> Iterator[int]:
    """Yield increasing steps after `completed_step`, of which the last is `last_step`.

    Steps are skipped only to meet `deadline`, a time on `time.monotonic`.
    """
    step = completed_step
    while step < min(completed_step + UNTIMED_STEP_COUNT, last_step):
        step += 1
        yield step
    start_step = step
    start_time = time.monotonic()
    while step < last_step:
        step += 1
        if deadline is not None:
            now = time.monotonic()
            fraction = 1 if now >= deadline else (now - start_time) / (deadline - start_time)
            step = max(step, start_step + int(fraction * (last_step - start_step)))
        yield step


def _run_steps(task: Task, resume_path: Path, resume: bool, deadline: float | None) -> int:
    """Return the number of steps that this call ran."""
    recipe = task.recipe
    trainer = create_trainer(task)
    # Resume files store these keys.
    components = {"network": task.network, "optimiser": trainer.optimizer} | task.auxiliary_modules
    start_step = _load_resume_state(resume_path, task, components) if resume else 0

    console = Console(stderr=True, markup=False, soft_wrap=True)
    training_count = len(task.training_items)
    console.print(f"Training on {training_count} files; validating on {len(task.held_out)}")
    task.load_data(np.random.default_rng([recipe.seed, start_step]))
    save_interval = STEPS_PER_SAVE * trainer.checkpoint_interval_factor
    previous_step = start_step
    steps_run = 0
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
        bar_id = bar.add_task(task.network.kind, total=recipe.steps, completed=start_step)
        for step in iterate_schedule(start_step, recipe.steps, deadline):
            steps_run += 1
            # Skipped steps must not shorten the warm-up.
            loss = trainer.step(step, compute_warm_up_factor(start_step + steps_run, recipe.steps))
            bar.update(bar_id, completed=step, description=f"{task.network.kind} loss {loss:.4f}")
            if steps_run % save_interval == 0:
                _save_resume_state(resume_path, step, task, components)
            should_validate = step // recipe.validate_every > previous_step // recipe.validate_every
            if should_validate or step == recipe.steps:
                task.network.eval()
                with torch.no_grad():
                    scores = task.compute_validation_scores()
                columns = (f" {name} {score:.3f}" for name, score in scores.items())
                console.print(f"step {step}:", *columns)
            previous_step = step
    if skipped_count := recipe.steps - start_step - steps_run:
        console.print(f"Ran {steps_run} steps, and skipped {skipped_count} to end in time")
    return steps_run


def _save_resume_state(path: Path, step: int, task: Task, components: dict[str, Any]) -> None:
    content = io.BytesIO()
    state = {
        "version": RESUME_VERSION,
        "step": step,
        "provenance": task.network.provenance,
        **{name: component.state_dict() for name, component in components.items()},
    }
    torch.save(state, content)
    write_atomic(path, content.getvalue())


def _load_resume_state(path: Path, task: Task, components: dict[str, Any]) -> int:
    """Restore `components`, and return the last completed step."""
    state = read_resume_state(path)
    provenance = state["provenance"]
    # Recipe keys that were added after the file was written have their defaults.
    provenance["recipe"] = task.recipe.parse(provenance["recipe"], str(path)).model_dump()
    if provenance != task.network.provenance:
        raise InputError(f"{path} was made with another recipe, other footage or other models")
    for name, component in components.items():
        component.load_state_dict(state[name])
    return int(state["step"])
