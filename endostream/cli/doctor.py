"""`endostream doctor`."""

import json
from typing import Annotated

from typer import Option, echo

from endostream.cli import options

STATUS_LABELS = {True: "works", False: "no", None: "untried"}


def doctor(
    build: Annotated[bool, Option("--build", help="Also try the back ends that compile.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the devices, back ends, decoders and encoders that really work here."""
    from bench.common.machine import describe_machine, format_machine_lines
    from pipeline.tools.doctor import run_diagnostics

    machine = describe_machine()
    if as_json:
        checks = {
            name: {"works": works, "details": text} for name, works, text in run_diagnostics(build)
        }
        echo(json.dumps({"machine": machine, "checks": checks}, indent=2))
        return
    echo("\n".join(format_machine_lines(machine)) + "\n")
    for name, works, text in run_diagnostics(build):
        echo(f"{name:29} {STATUS_LABELS[works]:8} {text}".rstrip())
