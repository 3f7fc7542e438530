"""`/metrics` for Prometheus, and `/health`. They expose no image data and no names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.live.monitor import Monitor
from pipeline.live.sinks import AsyncSink
from stages.core.frame import OutsideReason, SignalWarning, Status

SIGNALS = ("waiting", "live", "lost", *SignalWarning)
CounterSource = Callable[[], dict[str, int]]


class _Collector(Collector):
    def __init__(
        self, monitor: Monitor, sinks: Sequence[AsyncSink[Any]], get_source_counts: CounterSource
    ) -> None:
        self.monitor = monitor
        self.sinks = sinks
        self.get_source_counts = get_source_counts

    def collect(self) -> Iterator[Metric]:
        health = self.monitor.get_health()
        counters = {
            "frames_out": health.frames_out,
            "frames_dropped": health.dropped,
        } | self.get_source_counts()
        for name, count in counters.items():
            yield CounterMetricFamily(f"endostream_{name}", "Since the run began.", count)
        for name, value in {"fps": health.fps, "latency_seconds": health.latency_ms / 1000}.items():
            yield GaugeMetricFamily(f"endostream_{name}", "Over the last two seconds.", value)
        for name, states, state in (
            ("signal", SIGNALS, health.signal),
            ("status", Status, health.status),
            ("reason", OutsideReason, health.reason),
        ):
            gauge = GaugeMetricFamily(f"endostream_{name}", "1 for the present one.", None, [name])
            for label in states:
                gauge.add_metric([label], label == state)
            yield gauge
        output_gauge = GaugeMetricFamily(
            "endostream_output_up", "In the order given.", None, ["output"]
        )
        for output_number, sink in enumerate(self.sinks, start=1):
            output_gauge.add_metric([str(output_number)], sink.error is None)
        yield output_gauge


def create_metrics_app(
    monitor: Monitor, sinks: Sequence[AsyncSink[Any]], get_source_counts: CounterSource
) -> web.Application:
    """Create the application that serves `/metrics` and `/health`."""
    registry = CollectorRegistry()
    registry.register(_Collector(monitor, sinks, get_source_counts))
    ProcessCollector(registry=registry)

    async def handle_metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    async def handle_health(_: web.Request) -> web.Response:
        health = monitor.get_health()
        failing_count = sum(sink.error is not None for sink in sinks)
        is_healthy = health.signal not in ("waiting", "lost") and not failing_count
        return web.json_response(
            asdict(health) | {"failing_outputs": failing_count}, status=200 if is_healthy else 503
        )

    app = web.Application()
    app.add_routes([web.get("/metrics", handle_metrics), web.get("/health", handle_health)])
    return app
