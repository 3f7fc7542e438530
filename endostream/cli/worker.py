"""`endostream worker` and `endostream keys`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from stages.utils.errors import InputError


def worker(
    listen: Annotated[str, Argument(metavar="HOST:PORT", help="0.0.0.0 is every interface.")],
    keys: Annotated[Path, Option(metavar="DIR", help="The worker folder from `endostream keys`.")],
    config: options.Config = None,
    model: options.Model = None,
    trust_model: options.TrustModel = None,
    enhance_model: options.EnhanceModel = None,
    calibration: options.Calibration = None,
    device: options.Device = None,
    backend: options.Backend = None,
) -> None:
    """Run the networks for `run --remote` on other hosts, until interrupted."""
    overrides = {name: value for name, value in locals().items() if name not in ("listen", "keys")}
    from pipeline.config.settings import load_settings
    from pipeline.tools.remote_worker import serve_clients

    with suppress(KeyboardInterrupt):
        serve_clients(listen, keys, load_settings(**overrides))


def keys(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put them.")],
    client: Annotated[str, Option(help="The client's name. Run again to add another.")] = "client",
) -> None:
    """Make the keys for a worker, and for one client that it allows."""
    from pipeline.remote.keys import ALLOWED, WORKER, create_keys
    from stages.utils.outputs import ExclusiveDirectory, reserve_outputs

    with reserve_outputs([ExclusiveDirectory(folder)], [], overwrite=False):
        allowed_key = folder / WORKER / ALLOWED / f"{client}.key"
        if allowed_key.exists():  # Replacing it would lock out the client that has it.
            raise InputError(f"{allowed_key} already exists; name another client with --client")
        create_keys(folder, client)
    echo(f"On the GPU host:  endostream worker 0.0.0.0:5555 --keys {folder / WORKER}")
    echo(f"By the scope:     endostream run INPUT --remote HOST:5555 --keys {folder / client}")
