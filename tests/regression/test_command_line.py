"""Every command, argument and flag in the help of release 0.1.0 must still exist."""

import logging
import re
import sys

import pytest

from endostream.cli import main


def parse_help(text):
    """Return the command's words, its positional arguments and its flags."""
    usage = re.match(r"Usage: endostream (.*?) ?\[OPTIONS\](.*)", text)
    options = text.partition("\nOptions:\n")[2]
    # The first column ends at two spaces; descriptions can mention other flags.
    first_columns = re.findall(r"^  (-\S+(?: \S+)*)", options, re.MULTILINE)
    flags = set(re.findall(r"(?<!\S)--?[a-z][\w-]*", " ".join(first_columns)))
    return usage[1].split(), usage[2].split(), flags


def test_released_commands_keep_their_arguments_and_flags(sample_directory, monkeypatch, capsys):
    sections = re.split(r"\n(?=Usage: )", (sample_directory / "help.txt").read_text())
    assert len(sections) == 23
    # `main` configures logging, which must not outlast this test.
    for name in ("endostream", "pydicom"):
        logger = logging.getLogger(name)
        monkeypatch.setattr(logger, "setLevel", lambda _: None)
        monkeypatch.setattr(logger, "propagate", logger.propagate)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)

    for section in sections:
        command, expected_arguments, expected_flags = parse_help(section)
        assert "--help" in expected_flags
        monkeypatch.setattr(sys, "argv", ["endostream", *command, "--help"])
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert exit_info.value.code == 0, command
        actual_command, actual_arguments, actual_flags = parse_help(capsys.readouterr().out)
        assert (actual_command, actual_arguments) == (command, expected_arguments)
        assert not expected_flags - actual_flags, command
