"""The command line. Commands import lazily, so that `--help` does not load PyTorch."""

import gc
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import typer

from endostream.cli import batch, doctor, fit, review, run, score, spectra, train, worker
from endostream.cli.bench import classify, latency, live, quality, replay, sweep
from endostream.cli.bench.nbi import benchmark_nbi
from endostream.cli.bench.redness import benchmark_redness
from stages.utils.errors import EndostreamError, format_error

Command = Callable[..., None]


def _format_failure(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return str(error) or "interrupted"
    if isinstance(error, EndostreamError | OSError):
        return str(error)
    return f"{format_error(error)}\nSet ENDOSTREAM_TRACEBACK=1 to see where."


def _exit_process(exit_status: int) -> NoReturn:
    # Only our own threads have lower-case names. A process pool's threads need an orderly exit.
    if any(thread.name.islower() for thread in threading.enumerate()):
        os._exit(exit_status)  # Finalization would abort on a worker that is still inside PyTorch.
    sys.exit(exit_status)


def _wrap_command(command: Command) -> Command:
    """Wrap `command` to tune the process first, and to report errors without a traceback."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            gc.disable()  # Importing PyTorch allocates many objects and little garbage.
            from stages.backends.devices import tune_process

            tune_process()
            gc.enable()
            command(**arguments)
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get("ENDOSTREAM_TRACEBACK"):
                raise
            typer.echo(f"endostream: {_format_failure(error)}", err=True)
            _exit_process(getattr(error, "exit_status", 1))

    return run_command


def _add_commands(group: typer.Typer, **commands: Command) -> None:
    """Register each command under its keyword. `--help` lists them in this order."""
    for name, command in commands.items():
        group.command(name)(_wrap_command(command))


def main() -> None:
    """Run the command in `sys.argv`."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("endostream").setLevel(logging.INFO)
    logging.getLogger("pydicom").propagate = False  # Its messages can quote DICOM tag values.
    app = typer.Typer(
        help="Endoscopy super-resolution and enhancement, with masks of what not to trust. "
        "Research software, not a medical device.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    _add_commands(
        app,
        demo=run.demo,
        run=run.run,
        review=review.review,
        batch=batch.batch,
        worker=worker.worker,
        keys=worker.keys,
        train=train.train,
        calibrate=train.calibrate,
        score=score.score,
        spectra=spectra.write_spectra,
        doctor=doctor.doctor,
    )

    fit_group = typer.Typer(help="Fit a model to your footage or camera.", no_args_is_help=True)
    _add_commands(fit_group, endoqm=fit.fit_endoqm, nbi=fit.fit_nbi)
    app.add_typer(fit_group, name="fit")

    bench_group = typer.Typer(help="Measure picture and speed.", no_args_is_help=True)
    _add_commands(
        bench_group,
        latency=latency.latency,
        live=live.live,
        replay=replay.replay,
        sweep=sweep.sweep,
        quality=quality.quality,
        classify=classify.classify,
        nbi=benchmark_nbi,
        redness=benchmark_redness,
    )
    app.add_typer(bench_group, name="bench")

    app(prog_name="endostream")
