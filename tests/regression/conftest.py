import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def sample_directory():
    """The files that release 0.1.0 wrote; see generate_samples.py."""
    return Path(__file__).with_name("samples")


@pytest.fixture
def extract_samples(sample_directory, in_scratch):
    """A function that extracts the named archive into an empty working directory."""

    def extract(name):
        with zipfile.ZipFile(sample_directory / f"{name}.zip") as archive:
            archive.extractall()

    return extract
