"""Creation and saving of Matplotlib figures."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stages.utils.errors import InputError
from stages.utils.files import write_atomic
from stages.utils.optional import import_optional

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def validate_plot_path(path: Path) -> None:
    """Raise an error if Matplotlib is missing, or if it cannot write the format of `path`."""
    import_optional("matplotlib", "bench")
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"cannot write {path}: end it in one of {' '.join(PLOT_SUFFIXES)}")


@contextmanager
def open_figure(path: Path, size_inches: tuple[float, float]) -> Iterator[Any]:
    """Yield a new figure, and write it to `path` when the block exits without an error."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):  # Labels are file names, which can hold `$`.
        figure = Figure(size_inches, layout="constrained")
        yield figure
        buffer = io.BytesIO()
        figure.savefig(buffer, format=path.suffix[1:].lower())
    write_atomic(path, buffer.getvalue())
