import pytest

from pipeline.config.settings import load_settings
from stages.utils.errors import InputError


def test_flags_override_file_and_paths_are_relative_to_it(tmp_path):
    text = (
        '\ufeffversion = 1\r\nalpha = 0.2\r\nscale = 2\r\ncrop = [1, 2, 3, 4]\r\nmodel = "mine"\r\n'
    )
    (tmp_path / "a.toml").write_bytes(text.encode())
    settings = load_settings(tmp_path / "a.toml", scale="1", alpha=None)
    assert (settings.alpha, settings.scale, settings.crop) == (0.2, 1, (1, 2, 3, 4))
    assert settings.model == str(tmp_path / "mine")


def test_lists_are_parsed_from_flag_strings():
    settings = load_settings(crop="1, 2,3,4", workers="decode + sr,trust+enhance+draw+encode")
    assert settings.crop == (1, 2, 3, 4)
    assert settings.workers == (
        ("decode", "sr"),
        ("trust", "enhance", "display", "nbi", "draw", "encode"),
    )


def test_keywords_are_case_insensitive():
    settings = load_settings(scale="2X", device="CPU", placement="Processes")
    assert (settings.scale, settings.device, settings.placement) == (2, "cpu", "processes")


def test_presets_load():
    assert load_settings() == load_settings("capsule")
    assert load_settings("live").credits == 1
    assert load_settings("paper").model == "paper"
    with pytest.raises(InputError, match=r"nor a preset \(capsule, live, paper\)"):
        load_settings("capsul")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"alpah = 0.1", "unknown setting 'alpah'"),
        (b"[run]\nalpha = 0.1", "unknown setting 'run'"),
        (b"alpha = 10", "alpha = 10: should be less than 1"),
        (b"version = 2", "reads version 1"),
        (b"alpha = nan", "alpha = nan"),
        (b"alpha = 0,1", "line 1"),
        (b"scale = 3", "scale = 3: should be 'auto', 4, 2 or 1"),
        (b"scale = 4\nsr = false", "needs super-resolution"),
        (b"crop = [0, 0, -1, 5]", "X,Y,W,H"),
        (b"workers = [['decode', 'encode']]", "every stage once"),
        ("# réglages".encode("cp1252"), "save it as UTF-8"),
        (b"first = " + b"9" * 5000, "integer of more than 128 bits"),
        (b"version = 0x" + b"f" * 5000, "integer of more than 128 bits"),
        (b"crop = " + b"{a = " * 5000 + b"1" + b"}" * 5000, "nested"),
        (b"crop" + b".a" * 500 + b" = 1", "nested"),
        (b"#" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "a.toml").write_bytes(text)
    with pytest.raises(InputError, match=f"a.toml.*{message}".replace("[", r"\[")):
        load_settings(tmp_path / "a.toml")
