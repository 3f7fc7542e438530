import gc
import os
import shutil
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from fork_server import start_fork_server
from hypothesis import settings
from model_cache import install_model_cache
from support import generate_frames, make_video

# These tests are about loading and running the networks, so they do not get the model cache.
UNCACHED_DIRECTORIES = [
    Path(__file__).parent / name
    for name in ("pipeline/chain", "regression", "stages/backends", "stages/core")
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A background job ignores these signals, and the commands under test would inherit that.
for name in {"SIGINT", "SIGHUP"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection traverses the objects of every imported library.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Unlike a fixture, this also covers the setup of module-scoped fixtures."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not any(map(item.path.is_relative_to, UNCACHED_DIRECTORIES)):
            install_model_cache(monkeypatch)
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    can_fork = sys.platform == "linux" and not torch.cuda.is_available()  # CUDA forbids a fork.
    with start_fork_server() if can_fork else nullcontext():
        yield


@pytest.fixture(scope="session")
def shared():
    if not (directory := os.environ.get("ENDOSTREAM_DATA")):
        pytest.skip("ENDOSTREAM_DATA does not point at the real footage")
    return Path(directory).resolve()


@pytest.fixture
def clip(tmp_path):
    """Return the path of a video with 12 frames of 48x40."""
    return make_video(tmp_path / "clip.mp4", generate_frames(12, noise=4))


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed; see .ci/run")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
