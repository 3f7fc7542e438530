"""No-reference scores of input that is upscaled without prior degradation."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from statistics import mean

from bench.quality.clips import VIDEO_FRAMES, Table, render_clip, resize_bicubic
from bench.quality.resolution import PIPELINE_ROW, STATELESS_ROW, ResolutionEvaluator
from stages.data.clips import read_first_frames
from stages.data.dataset import DatasetItem
from stages.media.colorspace import get_image_size
from stages.metrics.color_difference import compute_ciede2000, srgb_to_lab
from stages.metrics.mscn import UnscorableImageError
from stages.metrics.niqe import Niqe


def score_native(
    evaluator: ResolutionEvaluator, sources: Iterable[DatasetItem]
) -> dict[str, Table]:
    """Return EndoQM and NIQE scores, and each output's color shift from its input.

    The color shift is included because hallucinated texture can score well.
    """
    metrics = {name: Niqe.load_shipped(name) for name in ("endoqm", "niqe")}
    plans = {PIPELINE_ROW: evaluator.plan} | evaluator.baseline_plans
    del plans[STATELESS_ROW]
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index, source in enumerate(sources):
        inputs = read_first_frames(source, VIDEO_FRAMES)
        size = tuple(side * evaluator.scale for side in get_image_size(inputs[0]))
        outputs = {"bicubic": [resize_bicubic(image, size) for image in inputs]}
        for name, plan in plans.items():
            outputs[name] = render_clip(plan, evaluator.models, inputs)
        for name, images in outputs.items():
            for image, lr in zip(images, inputs, strict=True):
                shift = compute_ciede2000(
                    srgb_to_lab(resize_bicubic(image, get_image_size(lr))), srgb_to_lab(lr)
                ).mean()
                scores[name]["ciede2000"].append(float(shift))
                for metric, score in metrics.items():
                    with suppress(UnscorableImageError):
                        scores[name][metric].append(score(image))
        if index in (0, 3, 9, 27):
            # The most detailed region would otherwise be the edge of the field of view.
            center = tuple(slice(side // 4, side - side // 4) for side in size[::-1])
            last = {name: images[-1][center] for name, images in outputs.items()}
            evaluator.crops.add_row(str(index), last, None, last["bicubic"], with_truth=False)
    rows = {
        name: {key: mean(values) for key, values in row.items()} for name, row in scores.items()
    }
    for row in (row for row in rows.values() if "endoqm" in row and "endoqm" in rows["bicubic"]):
        row["endoqm_gain_percent"] = 100 * (1 - row["endoqm"] / rows["bicubic"]["endoqm"])
    return {"no truth": rows}
