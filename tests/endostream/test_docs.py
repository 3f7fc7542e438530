"""The manual's examples, defaults, flags and links agree with the code."""

import io
import re
import tomllib
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from manual import DOCS, PAGES, ROOT, read_code_blocks, read_page, read_tables
from pydantic import BaseModel
from support import generate_frames

from endostream import InputError, OutsideReason, Processor
from endostream.cli import main
from pipeline.config.modes import MODES_BY_SETTING, Mode
from pipeline.config.settings import Settings, load_settings
from stages.classify.network import ClassifierConfig
from stages.enhance.network import QRNetConfig
from stages.sr.network import SRConfig
from stages.sr.uncapstsr import GeneratorConfig
from stages.training.task import Recipe
from stages.training.tasks.classifier import ClassifierRecipe
from stages.training.tasks.enhance import EnhanceRecipe
from stages.training.tasks.uncapstsr import UnpairedRecipe
from stages.trust.network import ErrorConfig

REQUIRED = "required"
FLAG_PATTERN = r"(?<![\w-])--[a-z][a-z0-9-]*"
pytestmark = pytest.mark.usefixtures("in_scratch")


def test_adding_a_stage_takes_one_file_and_one_line():
    Path("own").mkdir()
    Path("own/sharpen.py").write_text(*read_code_blocks("architecture.md", "python"))
    Path("own/run.toml").write_text(*read_code_blocks("architecture.md", "toml"))
    (image,) = generate_frames(1, 96, 80, noise=3)
    plain, sharp = (
        Processor(config, overlay=False).push(image) for config in (None, "own/run.toml")
    )
    mean_gradients = [
        np.abs(np.diff(result.frame.astype(int), axis=1)).mean() for result in (plain, sharp)
    ]
    assert mean_gradients[1] > 1.05 * mean_gradients[0] and np.array_equal(plain.mask, sharp.mask)
    assert (plain.status, sharp.status) == ("calibrated", "outside calibration")
    assert (plain.reason, sharp.reason) == (None, OutsideReason.CUSTOM_STAGE)
    assert repr(sharp) == "Result(384x320, outside calibration: custom stage)"
    Path("own/sharpen.py").write_text("def stage(picture): return picture[:1]")
    with pytest.raises(InputError, match="should give a finite tensor"):
        Processor("own/run.toml").push(image)


def read_documented_defaults(page_name, sections=None):
    """Return the values in the page's "Default" columns, by name.

    A cell holds a TOML value, "unset" for None, or the word "required".
    """
    special_values = {"unset": None, "required": REQUIRED}
    defaults = {}
    for table in read_tables(DOCS / page_name):
        if table.headings[1] != "Default" or (sections and table.section not in sections):
            continue
        for name, text, description in table.rows_by_line.values():
            assert description and name not in defaults, name
            is_special = text in special_values
            defaults[name] = special_values[text] if is_special else tomllib.loads(f"v={text}")["v"]
    return defaults


def collect_defaults(config_type):
    """Return the defaults by field name, with dotted names for nested fields."""
    defaults = {}
    for name, field in config_type.model_fields.items():
        if isinstance(field.default, BaseModel):
            nested_defaults = collect_defaults(type(field.default))
            defaults |= {f"{name}.{key}": value for key, value in nested_defaults.items()}
        else:
            defaults[name] = REQUIRED if field.is_required() else field.default
    return defaults


def test_settings_page_gives_every_default():
    documented_defaults = read_documented_defaults("settings.md")
    assert documented_defaults.keys() == Settings.model_fields.keys()
    # Parsing normalizes spellings, such as `workers = "auto"`.
    documented_values = Settings(**documented_defaults).model_dump()
    assert documented_values == Settings().model_dump() == load_settings().model_dump()


@pytest.mark.parametrize(
    ("config_type", "sections", "excluded_keys"),
    [
        (Recipe, ["Common keys", "SR and error networks"], []),
        (EnhanceRecipe, ["Enhancer"], Recipe.model_fields),
        (UnpairedRecipe, ["UnCapsTSR"], Recipe.model_fields),
        (ClassifierRecipe, ["Classifier"], Recipe.model_fields),
        (SRConfig, ["SR network"], []),
        (QRNetConfig, ["Enhancer network"], []),
        (GeneratorConfig, ["UnCapsTSR network"], []),
        # Training derives these excluded keys from the SR model, the data or the flags.
        (ErrorConfig, ["Error network"], ["feature_width", "eight_bit", "weight_sets", "stride"]),
        (ClassifierConfig, ["Classifier network"], ["classes", "nbi"]),
    ],
)
def test_recipes_page_gives_every_default(config_type, sections, excluded_keys):
    defaults = collect_defaults(config_type)
    expected = {key: value for key, value in defaults.items() if key not in excluded_keys}
    documented_defaults = read_documented_defaults("recipes.md", sections)
    assert documented_defaults.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, float):
            assert documented_defaults[key] == pytest.approx(value, 1e-3), key
        elif isinstance(value, tuple):
            assert documented_defaults[key] == list(value), key
        else:
            assert documented_defaults[key] == value, key


def test_recipes_page_names_every_shipped_recipe():
    table = read_tables(DOCS / "recipes.md")[0]
    documented_stems = {
        f"{command}-{name}"
        for commands, names, _ in table.rows_by_line.values()
        for command in commands.split(", ")
        for name in names.replace(" (default)", "").split(", ")
    }
    assert documented_stems == {path.stem for path in (ROOT / "configs/train").glob("*.toml")}


@pytest.mark.parametrize("page_name", ["settings.md", "walkthroughs.md"])
def test_example_settings_file_loads(page_name):
    Path("example.toml").write_text(*read_code_blocks(page_name, "toml"))
    assert load_settings("example.toml").blank


def test_mode_table_matches_accepted_settings():
    page = read_page(DOCS / "settings.md")
    documented_modes = {}
    for row in re.findall(r"^\|(.*✓.*)\|$", page, re.MULTILINE):
        names, *cells = row.split("|")
        modes = {mode for mode, cell in zip(Mode, cells, strict=True) if "✓" in cell}
        documented_modes |= dict.fromkeys(re.findall(r"`(\w+)`", names), modes)
    assert documented_modes == MODES_BY_SETTING


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\]\(docs/(\w+\.md)\)", read_page(ROOT / "README.md")))
    assert linked_names == {page.name for page in DOCS.glob("*.md")}


def test_python_page_examples_run(clip):
    for code in read_code_blocks("python.md", "python"):
        exec(code, {"frames": generate_frames(2), "rgb": generate_frames(1)[0]})
    assert len(list(Path("out").glob("*.png"))) == 12


def read_help(*command):
    """Return the output of `--help`, without starting a process or configuring this one's logs."""
    with (
        patch("sys.argv", ["endostream", *command, "--help"]),
        patch("endostream.cli.logging"),
        redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit, match=r"^0$"),
    ):
        main()
    return output.getvalue()


def collect_flags(*command):
    """Return the flags of `command` and its subcommands, keyed by names such as "bench live"."""
    options_help, _, commands_help = read_help(*command).partition("\nCommands:\n")
    # Only the first column declares flags. A description may mention another command's.
    declarations = re.findall(r"^  (-.*?)(?:  |$)", options_help, re.MULTILINE)
    flags = {" ".join(command): set(re.findall(FLAG_PATTERN, " ".join(declarations)))}
    for subcommand in re.findall(r"^  (\w+)", commands_help, re.MULTILINE):
        flags |= collect_flags(*command, subcommand)
    return flags


@pytest.fixture(scope="module")
def flags_by_command():
    return collect_flags()


def test_every_flag_in_an_example_belongs_to_its_command(flags_by_command):
    text = "".join(read_page(page) for page in PAGES).replace("\\\n", "")
    examples = re.findall(r"^    endostream ((?:bench|fit) \w+|\w+)(.*)", text, re.MULTILINE)
    assert examples
    for command, arguments in examples:
        own_arguments, _, run_arguments = arguments.partition(" -- ")
        assert set(re.findall(FLAG_PATTERN, own_arguments)) <= flags_by_command[command], command
        assert set(re.findall(FLAG_PATTERN, run_arguments)) <= flags_by_command["run"], command


def test_every_flag_in_a_table_exists(flags_by_command):
    existing_flags = set().union(*flags_by_command.values())
    text = "".join(read_page(page) for page in PAGES)
    table_rows = "\n".join(re.findall(r"^\|.*", text, re.MULTILINE))
    documented_flags = set(re.findall(FLAG_PATTERN, table_rows))
    assert documented_flags
    assert not documented_flags - existing_flags


def test_every_link_target_and_anchor_exists():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            titles = re.findall(r"^#+ (.*)", read_page(target), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page.name, name, anchor)
