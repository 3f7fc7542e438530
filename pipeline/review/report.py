"""The study report: one HTML file with no script and no external resource."""

import base64
import math
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pipeline.chain.plan import PipelinePlan
from pipeline.review.bands import Band
from pipeline.review.bookmark import Bookmark, Shape
from pipeline.review.bookmarks import BookmarkList
from pipeline.review.landmarks import LANDMARK_LABELS, compute_transits
from pipeline.review.study import Study
from pipeline.review.thumbnails import encode_jpeg
from stages.core.rendered_frame import RenderedFrame

MAX_IMAGE_SIDE = 1024
PLOT_WIDTH = 600
FOOTER_NAME_LENGTH = 60
UNKNOWN_COLOR = "#d5dae0"


@dataclass(frozen=True)
class Pictures:
    """A bookmark's source and processed image, as data URLs."""

    source_url: str
    processed_url: str
    aspect: float
    """The displayed width over the height."""
    is_simulated: bool

    @classmethod
    def from_frame(cls, frame: RenderedFrame) -> "Pictures":
        pixel_aspect = float(frame.pixel_aspect)
        source_url, processed_url = (
            "data:image/jpeg;base64,"
            + base64.b64encode(encode_jpeg(image, pixel_aspect, MAX_IMAGE_SIDE)).decode()
            for image in (frame.source, frame.result.frame)
        )
        height, width, _ = frame.source.shape
        return cls(source_url, processed_url, width * pixel_aspect / height, frame.result.simulated)


def render_report(
    study: Study,
    plan: PipelinePlan,
    bookmarks: BookmarkList,
    pictures: dict[int, Pictures],
    bands: list[Band],
) -> bytes:
    """Return the report as UTF-8. All text is escaped.

    Args:
        plan: That with which `pictures` were processed.
        pictures: By frame index. A damaged frame has none.
    """
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["duration"] = format_duration
    template = environment.from_string(
        (files(__package__) / "report.html.jinja").read_text("utf-8")
    )
    values_by_key = {band.key: band.get_values() for band in bands}
    last_timestamp = float(values_by_key["seconds"][-1])
    findings = [
        {
            "bookmark": bookmark,
            "seconds": study.get_seconds(index, bookmark.seconds),
            "file_name": study.file_names[index] if study.file_names else None,
            "redness": _get_known_value(float(values_by_key["redness"][index])),
            "pictures": pictures.get(index),
            "paths": _list_shape_paths(study, bookmark, pictures.get(index)),
        }
        for index, bookmark in bookmarks.by_frame.items()
    ]
    text = template.render(
        study=study,
        css_name="".join(f"\\{ord(char):06x}" for char in study.name[:FOOTER_NAME_LENGTH]),
        created=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        duration=study.get_seconds(study.frame_count - 1, _get_known_value(last_timestamp)),
        findings=findings,
        orphans=bookmarks.orphans,
        landmark_labels=LANDMARK_LABELS,
        transits=compute_transits(study, bookmarks.by_frame.values()),
        plot_width=PLOT_WIDTH,
        plots=[
            _plot_band(band, values_by_key[band.key])
            for band in bands
            if band.kind != "hidden" and not band.is_sampled
        ],
        settings=_list_settings(plan),
    )
    return text.encode(errors="replace")


def format_duration(seconds: float | None) -> str:
    """Format `seconds` as H:MM:SS.s, or as a dash if it is None."""
    if seconds is None:
        return "\N{EN DASH}"
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"


def _get_known_value(value: float) -> float | None:
    return None if math.isnan(value) else value


def _list_shape_paths(study: Study, bookmark: Bookmark, pictures: Pictures | None) -> list[str]:
    """Return SVG paths, for a view box that is 100 high and has the pictures' aspect ratio."""
    if pictures is None:
        return []
    return [_format_shape(shape, study, pictures.aspect) for shape in bookmark.shapes]


def _format_shape(shape: Shape, study: Study, aspect: float) -> str:
    left, top, width, height = study.crop_fractions
    start, end = (
        100 * complex(aspect * (x - left) / width, (y - top) / height)
        for x, y in (shape.start, shape.end)
    )

    def format_point(point: complex) -> str:
        return f"{point.real:.2f} {point.imag:.2f}"

    length = abs(end - start)
    if shape.kind == "circle":
        arc = f"A {length:.2f} {length:.2f} 0 0 0"
        return (
            f"M {format_point(end)} {arc} {format_point(2 * start - end)} {arc} {format_point(end)}"
        )
    backward = (start - end) / (length or 1)
    first_barb, second_barb = (end + backward * complex(3.5, side) for side in (-2, 2))
    return "M {} L {} M {} L {} L {}".format(
        *map(format_point, (start, end, first_barb, end, second_barb))
    )


def _plot_band(band: Band, values: np.ndarray) -> dict[str, Any]:
    """Reduce `values` to `PLOT_WIDTH` columns: a color for each, or an SVG path of maxima."""
    starts = np.arange(PLOT_WIDTH) * len(values) // PLOT_WIDTH
    if band.kind == "color":
        is_known = values >= 0
        channels = np.where(is_known, values, 0).astype(int)[:, None] >> np.array([16, 8, 0]) & 255
        sums = np.add.reduceat(channels, starts)
        counts = np.add.reduceat(is_known.astype(int), starts)
        colors = [
            "#" + bytes((total // count).tolist()).hex() if count else UNKNOWN_COLOR
            for total, count in zip(sums, counts, strict=True)
        ]
        return {"band": band, "colors": colors}
    low, high = band.limits or (float(np.fmin.reduce(values)), float(np.fmax.reduce(values)))
    heights = np.nan_to_num((np.fmax.reduceat(values, starts) - low) / ((high - low) or 1))
    steps = "".join(f"V{1 - height:.3f}h1" for height in heights)
    return {"band": band, "path": f"M0 1{steps}V1z", "low": low, "high": high}


def _list_settings(plan: PipelinePlan) -> dict[str, str]:
    """Return the settings that affect the pictures. Paths are reduced to their names."""
    settings = plan.settings
    rows = {"Super-resolution": Path(plan.sr_model_name).name if settings.sr else "off"}
    rows["Enhancement"] = "off"
    if settings.enhance:
        rows["Enhancement"] = f"{Path(settings.enhance_model).name}, strength {settings.strength:g}"
    rows["Shadow lift"] = f"{settings.shadow_lift:g}"
    rows["Sharpen"] = f"{settings.sharpen:g}"
    rows["Simulated NBI"] = "on" if settings.nbi else "off"
    rows["Mask"] = "none"
    if plan.calibration_path:
        rows["Mask"] = "drawn" if settings.overlay else "not drawn"
        rows["Allowed misses (alpha)"] = f"{100 * settings.alpha:g}%"
        rows["Failure level"] = f"{settings.failure_db:g} dB"
        rows["Calibration"] = Path(plan.calibration_path).name
    if settings.stage:
        rows["Custom stage"] = Path(settings.stage).name
    if settings.classifier:
        rows["Classifier"] = Path(settings.classifier).name
    if plan.crop:
        rows["Crop"] = ",".join(map(str, plan.crop))
    if settings.blank:
        rows["Blanked"] = "; ".join(",".join(map(str, box)) for box in settings.blank)
    rows |= {f"Weights of {kind}": digest[:12] for kind, digest in plan.fingerprints.items()}
    return rows | {"Software": f"endostream {version('endostream')}"}
