import csv
import logging
import time
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from support import generate_frames, make_video, save_images

from bench.nbi.cross_validation import CrossValidation
from endostream import InputError, run
from endostream.cli.train import train
from pipeline.config.settings import load_settings
from pipeline.config.view_choices import ViewChoices
from pipeline.review.server import Review
from stages.classify.network import Classifier, ClassifierConfig
from stages.data.labels import list_labeled_images
from stages.nbi.profile import Profile
from stages.training.tasks.classifier import ClassifierRecipe
from stages.training.tasks.kind import NetworkKind
from stages.utils.config import read_toml

RECIPE = 'steps = 80\nbatch = 8\noptimiser = "adamw"\nlearning_rate = 1e-2\npretrained = false\n'
NETWORK = {"backbone": "test_resnet", "side": 32}
RED = "=<b>red"
pytestmark = pytest.mark.usefixtures("in_scratch")


def generate_image(seed, is_red):
    (image,) = generate_frames(1, 40, 40, seed=seed)
    return image // np.array([1, 4, 4] if is_red else [1, 1, 1], np.uint8)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    for seed in range(24):
        save_images(
            root / (RED if seed % 2 else "pale") / f"case {seed // 4}",
            [generate_image(seed, seed % 2)],
            [f"{seed}.png"],
        )
    return root


def train_classifier(dataset_directory, output, extra_recipe="", **flags):
    recipe = output.with_suffix(".toml")
    recipe.write_text(f"{RECIPE}{extra_recipe}\n[network]\nside = 32")
    train(
        NetworkKind.CLASSIFIER,
        dataset_directory,
        output,
        str(recipe),
        backbone="test_resnet",
        **flags,
    )
    return output


@pytest.fixture(scope="module")
def model_path(dataset_directory):
    return train_classifier(
        dataset_directory, dataset_directory.parent / "model", "frozen = false", nbi=True
    )


def read_rows():
    return list(csv.DictReader(Path("t.csv").read_text().splitlines()))


def test_procedure_groups_span_class_directories(dataset_directory):
    items = list_labeled_images(dataset_directory)
    assert {item.label for item in items} == {RED, "pale"}
    assert len({item.group for item in items}) == 6
    with pytest.raises(InputError, match="needs two classes"):
        list_labeled_images(dataset_directory / "pale/case 0")


def test_class_name_prefixes_are_not_groups_and_index_labels_are_optional():
    for index, name in enumerate("abcde"):
        save_images(
            Path("in", name), generate_frames(2, seed=index), [f"{name}_1.png", f"{name}_2.png"]
        )
    assert len({source.group for source in list_labeled_images(Path("in"))}) == 10
    Path("in/index.csv").write_text("path,group\na/a_1.png,x\nb/b_1.png,x")
    assert [(item.label, item.group) for item in list_labeled_images(Path("in"))] == [
        ("a", "x"),
        ("b", "x"),
    ]


@pytest.mark.parametrize(
    "name", ["efficientnet-b2", "efficientnet-b7", "resnet50", "resnet101", "vgg16"]
)
def test_each_paper_backbone_is_compatible_with_the_head(name):
    hyperparameters = ClassifierRecipe(**read_toml(name, "train", "classifier-")).network
    network = Classifier(ClassifierConfig(**hyperparameters, classes=["a", "b", "c"])).eval()
    assert network(network.features(np.zeros((2, 64, 64, 3), np.uint8))).shape == (2, 3)


def test_recording_rows_are_all_scored_after_the_video_is_written(model_path, caplog):
    caplog.set_level(logging.INFO, "endostream")
    red_flags = [0, 1, 1, 0, 1]
    save_images(Path("in"), [generate_image(50 + red, red) for red in red_flags])
    run("in", "o.mp4", csv="t.csv", classifier=model_path, first=1)
    assert [float(row[f"score: {RED}"]) > 0.5 for row in read_rows()] == red_flags[1:]
    assert "picture is finished" in caplog.text
    assert not Path("o.mp4.resume").exists()
    with pytest.raises(InputError, match="needs --csv"):
        run("in", classifier=model_path)


def test_slow_classifier_drops_scores_but_not_frames_in_a_live_run(model_path, monkeypatch):
    original_scores = Classifier.compute_scores

    def score_slowly(*arguments):
        time.sleep(0.4)
        return original_scores(*arguments)

    monkeypatch.setattr(Classifier, "compute_scores", score_slowly)
    report = run(
        make_video(Path("a.mp4"), generate_frames(40)),
        csv="t.csv",
        classifier=model_path,
        play=True,
    )
    assert len(read_rows()) == report.frames_out
    assert 0 < sum(bool(row["score: pale"]) for row in read_rows()) < len(read_rows())


def test_review_page_shows_timeline_scores_and_toggles_nbi(model_path, browser):
    save_images(Path("in"), [generate_image(index, index > 2) for index in range(6)])
    with closing(Review(Path("in"), load_settings(classifier=model_path), Path("b"))) as review:
        page = browser.new_page()
        page.goto(review.site.url)
        first_band = page.locator("[data-key=class-0]")
        expect(first_band).to_have_attribute("data-progress", "1", timeout=60_000)
        expect(page.locator("[data-key^=class] span")).to_have_text([RED, "pale"])
        bands = review.timeline.list_bands(ViewChoices.from_settings(review.study.plan.settings))
        red, pale = (band.get_values() for band in bands[-2:])
        assert (red > pale).tolist() == 3 * [False] + 3 * [True]
        page.keyboard.press("i")
        expect(page.locator("#labels")).to_contain_text("Simulated NBI", timeout=60_000)
        expect(page.locator("#meaning")).to_contain_text("white-light")
        page.close()


@pytest.mark.slow
def test_cross_validation_scores_each_image_once_and_separates_distinct_classes(dataset_directory):
    recipe = ClassifierRecipe(**tomllib.loads(RECIPE), network=NETWORK)
    cross_validation = CrossValidation(dataset_directory, 3, Profile.load(), torch.device("cpu"))
    groups = [
        {cross_validation.items[index].group for index in fold} for fold in cross_validation.folds
    ]
    assert sum(map(len, groups)) == 6
    metrics, *confusions = cross_validation.evaluate_recipe("test", recipe, lambda: None).values()
    assert all(
        sum(sum(row.values()) for row in confusion.values()) == 24 for confusion in confusions
    )
    accuracy = metrics["accuracy"]
    assert accuracy["white light"] > 75
    assert accuracy["white low"] <= accuracy["white light"] <= accuracy["white high"]
