"""The networks of release 0.1.0 must still be shipped, and give the same output."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import compute_max_difference, load_images

from endostream import Processor
from stages.core.network import PREVIOUS_REVISIONS
from stages.enhance.network import QRNet
from stages.sr.registry import load_sr
from stages.trust.calibration import get_shipped_calibration_path
from stages.trust.calibration_file import load_calibration
from stages.trust.network import ErrorNetwork

CASE_NAMES = [
    "lit_4x",
    "lit_4x_quality",
    "lit_2x_uncapstsr",
    "lit_1x",
    "dark_2x",
    "nbi_2x",
    "overlay_4x",
]
# Another processor's rounding can move an estimate across the threshold.
MAX_MASK_MISMATCH = 0.005


def get_released_name(size):
    return PREVIOUS_REVISIONS.get(size, size)


def test_shipped_networks_keep_their_fingerprints(sample_directory):
    expected = json.loads((sample_directory / "fingerprints.json").read_text())
    for kind, load in (("sr", load_sr), ("trust", ErrorNetwork.load), ("enhance", QRNet.load)):
        for size, fingerprint in expected[kind].items():
            assert load(get_released_name(size)).compute_fingerprint() == fingerprint
    for size, fingerprints in expected["calibration"].items():
        path = get_shipped_calibration_path(get_released_name(size))
        assert load_calibration(path).weights == fingerprints


@pytest.mark.parametrize("name", CASE_NAMES)
def test_third_frame_and_mask_match_the_golden_output(extract_samples, name):
    extract_samples("golden")
    case = json.loads(Path("cases.json").read_text())[name]
    settings = case["settings"] | {"model": get_released_name(case["settings"]["model"])}
    processor = Processor(device="cpu", backend="eager", **settings)
    results = [processor.push(image.copy()) for image in load_images(Path(case["input"]))]
    result = results[-1]
    assert result.status == case["status"]
    assert np.mean(result.mask != np.asarray(Image.open(f"{name}.mask.png"))) <= MAX_MASK_MISMATCH
    # The overlay's appearance is not part of the release's contract, so its case checks the mask.
    if not settings.get("overlay"):
        assert compute_max_difference(result.frame, Image.open(f"{name}.png")) <= 1
