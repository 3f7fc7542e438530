"""The implementation of `endostream train`."""

from pathlib import Path

from stages.data.input_files import list_dataset_files
from stages.training import loop
from stages.training.tasks.factory import TaskOptions, create_task


def train_to_file(
    options: TaskOptions, output: Path, *, minutes: float | None, resume: bool, overwrite: bool
) -> None:
    """Train the network that `options` describes, and write its weights to `output`.

    Args:
        minutes: A time limit. The schedule is shortened if necessary to end within it.
        resume: Whether to continue from `<output>.resume`.
    """
    resume_path = loop.get_resume_path(output)
    if resume and resume_path.exists() and loop.read_resume_state(resume_path)["version"] == 1:
        options = options.with_previous_revisions()
    loop.train(
        create_task(options),
        output,
        resume=resume,
        overwrite=overwrite,
        trust_output=options.trust_output,
        minutes=minutes,
        inputs=_list_input_files(options),
    )


def _list_input_files(options: TaskOptions) -> list[Path]:
    """List the files that training reads, which no output may overwrite."""
    names = (
        options.recipe_name,
        options.sr_model,
        options.initial_weights,
        options.teacher,
        options.nbi_profile,
    )
    directories = (
        options.data_directory,
        options.ground_truth_directory,
        options.high_resolution_directory,
        options.negative_directory,
    )
    input_files = [Path(name) for name in names if name]
    for directory in filter(None, directories):
        input_files += list_dataset_files(directory)
    return input_files
