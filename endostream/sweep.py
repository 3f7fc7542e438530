"""`bench sweep`: the time of every feature through each interface, at three input lengths.

It times the public API, so it is in this package, above the other benchmarks.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from endostream import api
from pipeline.config.settings import load_settings
from pipeline.review.server import Review
from stages.core.image import RgbImage
from stages.data.synthetic import generate_scene
from stages.media.writers.tags import Tags, encode_image
from stages.media.writers.video import write_video
from stages.utils.errors import EndostreamError

SIZE = (208, 160)  # No default was chosen at this size.
LENGTHS = {"tiny": 0.1, "usual": 1, "ten times": 10}
RUNS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "4x": ("in.mp4", "out.mp4", {}),
    "2x": ("in.mp4", "out.mp4", {"scale": 2}),
    "1x": ("in.mp4", "out.mp4", {"scale": 1}),
    "no SR": ("in.mp4", "out.mp4", {"sr": False}),
    "NBI": ("in.mp4", "out.mp4", {"nbi": True}),
    "uncapstsr": ("in.mp4", "out.mp4", {"model": "uncapstsr"}),
    "PNG out": ("in.mp4", "out/", {}),
    "lossless": ("in.mp4", "out.mkv", {"lossless": True}),
    "PNG in": ("frames", "out.mp4", {}),
    "DICOM in": ("in.dcm", "out.mp4", {}),
}
ALL_INTERFACE_RUNS = ("4x", "2x", "no SR", "NBI")  # These also go through push, review and batch.


@dataclass(frozen=True)
class SweepInputs:
    """A directory of inputs. Frames, training steps and calibration images scale together."""

    directory: Path
    images: list[RgbImage]

    @classmethod
    def from_frame_count(cls, directory: Path, frame_count: int) -> "SweepInputs":
        images = list(generate_scene(*SIZE, frame_count, noise=3, seed=11))
        calibration_images = (
            next(generate_scene(128, 128, 1, seed=seed)) for seed in range(max(2, frame_count // 4))
        )
        for name, subset in (("frames", images), ("stills", calibration_images)):
            (directory / name).mkdir(parents=True)
            for index, image in enumerate(subset):
                (directory / name / f"{index}.png").write_bytes(encode_image(image, Tags()))
        write_video(directory / "in.mp4", images)
        _write_dicom(directory / "in.dcm", images)
        return cls(directory, images)

    def generate_tasks(self) -> Iterator[tuple[str, Callable[[], object]]]:
        for name, (source, output, settings) in RUNS.items():
            flags = [_format_flag(*setting) for setting in settings.items()]
            yield (
                f"{name}, command",
                self._create_command_task("run", source, "-o", f"work/{output}", *flags),
            )
            files = self.directory / source, f"{self.directory}/work/{output}"
            yield f"{name}, Python", partial(api.run, *files, **settings)
            if name in ALL_INTERFACE_RUNS:
                yield f"{name}, pushed frames", partial(self._push_frames, settings)
                yield f"{name}, review", partial(self._request_review_frames, settings)
                yield (
                    f"{name}, batch",
                    self._create_command_task("batch", source, "-o", "work/out", *flags),
                )
        yield "score, command", self._create_command_task("score", "in.mp4")
        training = "stills", "-o", "work/out", f"--steps={len(self.images) // 4}"
        for kind in ("sr", "trust"):
            yield f"train {kind}, command", self._create_command_task("train", kind, *training)
        yield (
            "calibrate, command",
            self._create_command_task("calibrate", "stills", "-o", "work/out", "--alpha=0.5"),
        )

    def _create_command_task(self, *arguments: str) -> Callable[[], None]:
        def run_command() -> None:
            command = [sys.executable, "-P", "-m", "endostream", *arguments]
            completed = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
            if completed.returncode:
                raise EndostreamError(f"`{' '.join(arguments)}` failed: {completed.stderr[-200:]}")

        return run_command

    def _push_frames(self, settings: dict[str, Any]) -> None:
        processor = api.Processor(**settings)
        for image in self.images:
            processor.push(image)

    def _request_review_frames(self, settings: dict[str, Any]) -> None:
        """Request every frame in order, as the page does during playback."""
        with closing(
            Review(
                self.directory / "in.mp4", load_settings(**settings), self.directory / "work/marks"
            )
        ) as review:
            for index in range(len(self.images)):
                with closing(
                    HTTPConnection(review.site.server.host, review.site.server.port)
                ) as connection:
                    connection.request("GET", f"/frames/{index}?token={review.site.token}")
                    if (response := connection.getresponse()).status != HTTPStatus.OK:
                        raise EndostreamError(f"review failed: {response.read().decode()}")
                    response.read()


def run_sweep(
    frame_count: int,
    only: list[str],
    log_status: Callable[[str], object],
) -> dict[str, dict[str, float]]:
    """Return each task's wall time in seconds at each of `LENGTHS`.

    `growth` is the longest input's time over a linear extrapolation from the other two.
    """
    rows: dict[str, dict[str, float]] = {}
    for length, factor in LENGTHS.items():
        with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
            scaled_count = max(4, round(frame_count * factor))
            inputs = SweepInputs.from_frame_count(Path(directory), scaled_count)
            for name, task in inputs.generate_tasks():
                if only and not any(part.lower() in name.lower() for part in only):
                    continue
                log_status(f"{length}: {name}")
                (work_directory := inputs.directory / "work").mkdir()
                start = time.perf_counter()
                task()
                rows.setdefault(name, {})[length] = time.perf_counter() - start
                shutil.rmtree(work_directory)
    return {name: row | compute_scaling(row, frame_count) for name, row in rows.items()}


def compute_scaling(seconds: dict[str, float], frame_count: int) -> dict[str, float]:
    """Return `ms_a_frame` and `growth`, from a task's wall time at each of `LENGTHS`."""
    extrapolated = seconds["usual"] + 10 * max(0, seconds["usual"] - seconds["tiny"])
    return {
        "ms_a_frame": 1000 * (seconds["ten times"] - seconds["usual"]) / (9 * frame_count),
        "growth": seconds["ten times"] / extrapolated,
    }


def _format_flag(name: str, value: object) -> str:
    return f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name}={value}"


def _write_dicom(path: Path, images: list[RgbImage]) -> None:
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.SOPClassUID = uid.VideoEndoscopicImageStorage
    data.set_pixel_data(np.stack(images), "RGB", 8)
    data.save_as(path, enforce_file_format=True)
