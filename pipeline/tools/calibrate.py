"""Calibrating the pipeline that a run's settings describe."""

import logging
from pathlib import Path

from rich.console import Console
from rich.progress import track

from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import select_verified_backend
from pipeline.chain.planner import create_plan
from pipeline.config.settings import Settings
from pipeline.runtime.outputs import list_settings_files
from pipeline.tools.calibration_report import Table, build_report_tables, plot_report
from pipeline.tools.calibration_workers import FileScorer, score_files
from pipeline.tools.plots import validate_plot_path
from stages.data.dataset import (
    deduplicate_items,
    exclude_training_groups,
    get_group_names,
    list_split_items,
)
from stages.data.input_files import list_dataset_files
from stages.data.pairs import match_ground_truths
from stages.ood.network import OodNetwork
from stages.training.calibration import CalibrationData, list_failure_levels
from stages.training.calibration_check import CalibrationCheck
from stages.trust.calibration import CalibrationKey
from stages.trust.calibration_file import save_calibration
from stages.trust.conformal import require_samples
from stages.utils.errors import InputError
from stages.utils.outputs import reserve_outputs

log = logging.getLogger("endostream")


def calibrate_to_file(
    data: Path,
    output: Path,
    settings: Settings,
    overwrite: bool,
    truth: Path | None = None,
    plot: Path | None = None,
    ood_model: str = "realtime",
) -> dict[str, Table]:
    """Calibrate on the dataset `data`, write the calibration to `output`, and return its report.

    `truth` is a directory of ground truth. Without it, `data` is the ground truth, and the inputs
    are synthesized from it.
    """
    if plot:
        validate_plot_path(plot)
    inputs = [file for path in (data, truth) if path for file in list_dataset_files(path)]
    inputs += [*list_settings_files(settings), OodNetwork.locate_weights(ood_model)]
    with reserve_outputs([output, plot], inputs, overwrite):
        return _calibrate_and_report(data, output, settings, truth, plot, ood_model)


def _calibrate_and_report(
    data: Path,
    output: Path,
    settings: Settings,
    truth: Path | None,
    plot: Path | None,
    ood_model: str,
) -> dict[str, Table]:
    models = ModelStore()
    plan = create_plan(select_verified_backend(settings, models), models, masking=False)
    ood_network = OodNetwork.load(ood_model)
    networks = (
        models.load_sr(plan.sr_model_name),
        models.load_error_network(plan.require_error_network()),
        models.load_enhancer(settings.enhance_model),
    )
    items = list_split_items(data, "calibration")
    ground_truths = match_ground_truths(items, data, truth) if truth else {}
    # Errors on training data are biased low, which would invalidate the risk guarantee.
    held_out_groups = get_group_names(
        exclude_training_groups([*items, *ground_truths.values()], *networks, ood_network)
    )
    if excluded_count := len(get_group_names(items) - held_out_groups):
        log.warning("Leaving out %d procedures that the networks trained on.", excluded_count)
    items = deduplicate_items([item for item in items if item.group in held_out_groups])
    group_count = len(get_group_names(items))
    require_samples(group_count, settings.alpha)
    log.info(
        "Calibrating on %d files, taken as %d independent procedures.", len(items), group_count
    )

    results = score_files(FileScorer(plan, ood_model, items, ground_truths))
    progress = track(results, "calibrating", len(items), console=Console(stderr=True))
    records = [record for file_records in progress for record in file_records]
    calibration_data = CalibrationData(records, list_failure_levels(settings.failure_db))
    calibration = calibration_data.build_calibration(networks, ood_network)
    save_calibration(calibration, output)
    scale = calibration.scales[0]
    try:
        calibration.check_support(CalibrationKey(scale, True, settings.failure_db), settings.alpha)
    except InputError as error:
        log.warning("Runs at %g dB will be refused: %s.", settings.failure_db, error)
    if not calibration.covers_video:
        log.warning(
            "Too few procedures have video, so only a scene's first frame will be calibrated."
        )

    check = CalibrationCheck(calibration_data, scale, settings.failure_db)
    title = f"{scale}x, {settings.failure_db:g} dB"
    if plot:
        plot_report(check, settings.alpha, title, plot)
    counts: dict[str, float] = {"procedures": group_count, "files": len(items)}
    counts["frames"] = len(calibration_data.records)
    return build_report_tables(check, settings.alpha, title, counts)
