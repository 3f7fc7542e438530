"""Removing file names, which can hold a patient's name, from the records that a run stores."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.config.settings import FILE_SETTINGS, Settings
from pipeline.runtime.job import OutputPaths
from pipeline.runtime.report import Report
from stages.utils.files import is_same_file
from stages.utils.urls import is_stream, redact_url

INPUT_LABEL = "the input"


class PathRedactor:
    """Replaces each path that a run was given by its role, such as `the input` or `output 1`.

    Outputs are included, as they are often named after the input, and in a batch always are.
    """

    def __init__(self, inputs: Iterable[Path], targets: OutputPaths, settings: Settings) -> None:
        """`inputs` is the input's path followed by its files, or is empty for a stream."""
        self.inputs = list(inputs)
        self.labels: dict[Path, str] = {}
        for key in FILE_SETTINGS:
            if (name := getattr(settings, key)) and Path(name).exists():
                self.labels[Path(name)] = f"the {key} file"
        for number, name in enumerate(targets.outputs, start=1):
            if not is_stream(name):
                self.labels[Path(name)] = f"output {number}"
        for key in ("masks", "csv", "report"):
            if name := getattr(targets, key):
                self.labels[Path(name)] = f"the {key} output"

    def redact_message(self, message: str) -> str:
        """Return `message` with every spelling of each path replaced."""
        named_files = [
            path
            for path in self.inputs[1:]
            if _drop_escaped_characters(path.name) in _drop_escaped_characters(message)
        ]
        labels = self.labels | dict.fromkeys([*self.inputs[:1], *named_files], INPUT_LABEL)
        # Side files, whose names endostream chooses, are in the same directories.
        replacements = {
            spelling + os.sep: f"...{os.sep}"
            for path in labels
            for directory in (path.parent, Path(os.path.realpath(path)).parent)
            for spelling in _list_spellings(directory)
        }
        for path, label in labels.items():
            replacements |= dict.fromkeys(_list_spellings(path), label)
        if not replacements:
            return message
        spellings = sorted(replacements, key=len, reverse=True)
        pattern = "|".join(map(_build_pattern, spellings))
        return re.sub(pattern, lambda match: replacements[match[0]], message)

    def redact_report(self, report: Report) -> Report:
        """Return `report` without paths in its errors, nor the input's in its outputs' names."""
        outputs = [
            replace(
                output,
                name=self._redact_name(output.name),
                error=output.error and self.redact_message(output.error),
            )
            for output in report.outputs
        ]
        error = report.error and self.redact_message(report.error)
        return replace(report, error=error, outputs=outputs)

    def _redact_name(self, name: str) -> str:
        """Drop an output's directories, which can be the input's, and any name with the input's."""
        if not self.inputs or Path(name) not in self.labels:
            return name
        path = self.inputs[0].absolute()
        stem = path.name if path.is_dir() else path.stem
        base_name = Path(name).absolute().name
        is_input_directory = is_same_file(Path(name), path.parent)
        stem_pattern = rf"(?<![^\W_]){re.escape(stem)}(?![^\W_])"
        if is_input_directory or re.search(stem_pattern, base_name, re.IGNORECASE):
            return self.labels[Path(name)]
        return base_name


def _list_spellings(path: Path) -> Iterator[str]:
    """Yield the ways in which our messages, OSError and FFmpeg can name `path`."""
    for variant in (path, path.absolute(), Path(os.path.realpath(path))):
        for text in (str(variant), redact_url(str(variant)), variant.name):
            if text.strip("./"):
                yield text
                yield repr(text)[1:-1]


def _drop_escaped_characters(text: str) -> str:
    """Drop the characters that `repr` changes, so that a quoted name is found too."""
    return re.sub(r"\\(?:[ux][0-9a-f]+|[nrt])|[\\']|[^ -~]", "", text)


def _build_pattern(spelling: str) -> str:
    escaped = re.escape(spelling)
    if spelling.endswith(os.sep):
        return rf"(?<!\w){escaped}"
    if spelling.isalpha() and spelling.islower():
        # A directory named `frames` must not change "after 12 frames" or "frames 3 to 5".
        return rf"(?<!\w)(?<!\d ){escaped}(?!\w| \d)"
    if spelling.isdecimal():
        return rf"(?<!\w)(?<!frames )(?<!frame )(?<!to ){escaped}(?!\w| frames)"
    return rf"(?<!\w){escaped}(?!\w)"
