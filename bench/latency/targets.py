"""Benchmark targets: the pipeline with given settings, or a peer model."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.common.peers import Peer
from pipeline.chain.builder import build_stages
from pipeline.chain.model_selection import select_model_for_size
from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import apply_backend, measure_parity
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import create_plan
from pipeline.config.settings import Settings
from pipeline.messaging import protocol
from pipeline.offline.runner import run_job
from pipeline.runtime.job import OutputPaths
from pipeline.runtime.pacing import Pace, pace_frames
from pipeline.runtime.supervisor import Observer
from stages.backends.backend import Backend
from stages.backends.devices import get_precision_name, measure_peak_memory_mb
from stages.core.stage import run_stages
from stages.media.readers.factory import read_frames
from stages.sr.step import select_auto_scale
from stages.utils.errors import EndostreamError


@dataclass(frozen=True)
class TrialResult:
    """The frame timings, runtime details and peak memory of one run of one stream."""

    frames: list[protocol.FrameCompleted]
    runtime_info: dict[str, Any]
    peak_memory_mb: dict[str, float]


@dataclass(frozen=True)
class PipelineTarget:
    name: str
    settings: Settings
    streams: int
    untrained: list[str]

    def run_trial(
        self, source: Path, output: Path, pace: Pace, on_warm: Callable[[], object]
    ) -> TrialResult:
        frames: list[protocol.FrameCompleted] = []
        report = run_job(
            str(source),
            OutputPaths(outputs=(str(output),)),
            self.settings,
            overwrite=True,
            pace=pace,
            observer=Observer(frames.append, on_warm),
        )
        if any(frame.fallback for frame in frames):
            raise EndostreamError(f"{self.name} gave results that are not finite, so was not timed")
        runtime_info = {
            "backend": report.backend,
            "device": report.device,
            "precision": report.precision,
        }
        return TrialResult(frames, runtime_info | report.codecs, report.peak_memory_mb)

    def describe_configuration(
        self, runtime_info: dict[str, Any], size: tuple[int, int]
    ) -> dict[str, Any]:
        backend = Backend.from_name(runtime_info["backend"], runtime_info["device"])
        settings = apply_backend(self.settings, backend)
        frame_size = (settings.crop or size)[-2:]
        settings = select_model_for_size(settings, frame_size)
        models = ModelStore()
        plan = create_plan(settings, models, masking=False)
        scale: int = 1
        if settings.scale != "auto":
            scale = settings.scale
        elif settings.sr:
            scale = select_auto_scale(*frame_size, models.load_sr(plan.sr_model_name).max_scale)
        parity = None if backend.name == "eager" else asdict(measure_parity(settings, models, size))
        return {
            "scale": scale,
            "placement": settings.placement,
            "workers": ",".join(map("+".join, plan.worker_groups)),
            "untrained": self.untrained,
            "against_eager": parity,
        }


@dataclass(frozen=True)
class BaselineTarget:
    """Runs a peer's super-resolution alone, with the device and encoder of `settings`."""

    name: str
    settings: Settings
    path: Path
    float32: bool
    streams: int = 1

    def load(self) -> Peer:
        backend = Backend.from_name(self.settings.backend, self.settings.device)
        return Peer(self.path, backend.device, self.float32)

    def run_trial(
        self, source: Path, output: Path, pace: Pace, on_warm: Callable[[], object]
    ) -> TrialResult:
        plain_settings = self.settings.model_copy(update={"overlay": False, "side_by_side": False})
        peer = self.load()
        # Only decode and encode run, so the plan needs no networks.
        plan = PipelinePlan(settings=plain_settings)
        output_paths = OutputPaths(outputs=(str(output),))
        with closing(output_paths.encode_stage(plan.encoder, plan.create_renderer())) as encode:
            decode = build_stages(plan, ModelStore(), ["decode"])[0]
            stages = [decode, peer, encode]
            source_frames = read_frames(source, pattern=self.settings.pattern)
            frames = [
                protocol.create_delivered_message(
                    run_stages(stages, frame), encode.last_status, encode.last_reason
                )
                for frame in pace_frames(source_frames, pace, on_warm)
            ]
        runtime_info = {"backend": "eager", "device": str(peer.device), "scale": peer.model.scale}
        precision = {"precision": {"sr": get_precision_name(peer.precision, peer.device)}}
        return TrialResult(
            frames, runtime_info | precision | frames[0].codecs, measure_peak_memory_mb()
        )

    def describe_configuration(
        self, runtime_info: dict[str, Any], size: tuple[int, int]
    ) -> dict[str, Any]:
        return {"peer": True}


BenchmarkTarget = PipelineTarget | BaselineTarget
