import json

import numpy as np
import pytest
from manual import DOCS, read_tables
from support import run_cli, save_images

from bench.quality.redness import compute_auroc, measure_redness
from stages.media.redness import compute_redness

TISSUE = (150, 110, 80)
BLOOD = (130, 30, 20)


def draw_patch(side, patch_side, background=TISSUE):
    image = np.full((side, side, 3), background, np.uint8)
    image[:patch_side, :patch_side] = BLOOD
    return image


@pytest.mark.parametrize("side", [56, 336, 575])
def test_redness_is_the_reddest_hundredth_less_half_the_median_at_any_size(side):
    assert compute_redness(draw_patch(side, 0)) == pytest.approx(20 / 324)
    assert compute_redness(draw_patch(side, side // 8)) == pytest.approx(100 / 224 - 20 / 324)
    assert compute_redness(draw_patch(side, side)) == pytest.approx(50 / 224)
    assert compute_redness(draw_patch(side, side // 8, (0, 0, 0))) == pytest.approx(50 / 224)
    assert compute_redness(draw_patch(side, 0, (20, 200, 20))) == 0


def test_auroc_counts_a_tie_as_half():
    assert compute_auroc([1, 3], [0, 1, 2, 4]) == (1.5 + 3) / 8


def test_command_scores_each_split(tmp_path):
    save_images(tmp_path, [draw_patch(32, patch_side) for patch_side in (8, 0, 0, 8)])
    (tmp_path / "index.csv").write_text(
        "path,group,split,label\n0.png,a,train,bleeding\n1.png,a,train,non-bleeding\n"
        "2.png,b,val,bleeding\n3.png,b,val,non-bleeding\n"
    )
    completed = run_cli("bench", "redness", tmp_path, "--json")
    rows = json.loads(completed.stdout)["redness"]
    assert {split: row["auroc"] for split, row in rows.items()} == {"train": 1, "val": 0}


def test_manual_gives_the_measured_auroc_of_each_capsule_split(shared):
    rows = measure_redness(shared / "data/stills/capsule")["redness"]
    (table,) = (table for table in read_tables(DOCS / "review.md") if "AUROC" in table.headings)
    documented = {name: list(map(float, cells)) for name, *cells in table.rows_by_line.values()}
    assert documented.keys() == rows.keys()
    for split, row in rows.items():
        actual = [row["bleeding"], row["nonbleeding"], row["auroc"]]
        assert actual == pytest.approx(documented[split], abs=0.002)
