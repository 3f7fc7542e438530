"""Invalid JSON, TOML and CSV input raises `InputError` with the file's name."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pipeline.config.settings import load_settings
from pipeline.review.bookmarks import Bookmarks
from stages.data.manifest import read_index
from stages.nbi.profile import Profile
from stages.training.nbi.chart import read_spectra
from stages.utils.errors import InputError
from stages.utils.parsing import parse_json, parse_toml

OVERSIZED_VALUES = {
    "deep array": ("[" * 200_000 + "]" * 200_000, "nested"),
    "array that the parser accepts": ("[" * 100 + "]" * 100, "nested"),
    "5,000 digits": ("9" * 5000, "integer"),
    "above the range of float": ("-" + "9" * 400, "integer"),
}


@pytest.mark.parametrize("case", OVERSIZED_VALUES)
def test_oversized_values_raise_input_error(case):
    value, cause = OVERSIZED_VALUES[case]
    with pytest.raises(InputError, match=rf"case\.json.*{cause}"):
        parse_json(f'{{"a": {value}}}', "case.json")
    with pytest.raises(InputError, match=rf"case\.toml.*{cause}"):
        parse_toml(f"a = {value}", "case.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_encodings_parse_equally(encoding):
    expected = {"note": "pólipo", "seed": 2**64}
    assert parse_json(f'{{"note": "pólipo", "seed": {2**64}}}'.encode(encoding), "a") == expected
    assert parse_toml(f'note = "pólipo"\r\nseed = {2**64}'.encode(encoding), "a") == expected


@pytest.mark.parametrize(
    "value", [*(value for value, _ in OVERSIZED_VALUES.values()), "7"], ids=len
)
def test_invalid_bookmarks_and_model_headers_name_the_file(tmp_path, value):
    for document in (value, f'{{"version": {value}, "kind": "nbi"}}'):
        (tmp_path / "marks.json").write_text(document)
        with pytest.raises(InputError, match=r"marks\.json"):
            Bookmarks([tmp_path / "marks.json"], tmp_path / "marks.json")
        save_file({"a": torch.zeros(1)}, tmp_path / "a.safetensors", {"endostream": document})
        with pytest.raises(InputError, match=r"a\.safetensors"):
            Profile.load(tmp_path / "a.safetensors")


def test_oversized_keyword_argument_raises_input_error():
    with pytest.raises(InputError, match="integer"):
        load_settings(first=10**5000)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_and_index_as_windows_saves_them(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_text("# réglages\nalpha = 0.2\n", encoding, newline=newline)
    assert load_settings(tmp_path / "a.toml").alpha == 0.2
    index = tmp_path / "index.csv"
    index.write_text("path\tgroup\tlabel\na.toml\t1\tpólipo\0\n", encoding, newline=newline)
    assert [row.label for row in read_index(index)] == ["pólipo"]


@pytest.mark.parametrize("digit_count", [400, 5000, 200_000])
def test_oversized_csv_numbers_name_the_file(tmp_path, digit_count):
    number = "9" * digit_count
    path = tmp_path / "table.csv"
    for last_row in (f"{number},1", f"780,{number}"):
        path.write_text(f"nm,power\n400,1\n700,1\n{last_row}\n")
        with pytest.raises(InputError, match=r"table\.csv"):
            read_spectra(path, 1)
    for text in (f"{number}\n", f"path,group\n{number},1\n"):
        path.write_text(text)
        with pytest.raises(InputError, match=r"table\.csv"):
            read_index(path)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_numbered_spectra_are_sorted_by_number(tmp_path, is_transposed):
    numbers = sorted(range(1, 13), key=str)
    rows = [["nm", *(f"patch {number}" for number in numbers)]]
    rows += [[nm, *(f"{number}.0E-002" for number in numbers)] for nm in range(380, 781, 10)]
    rows = zip(*rows, strict=True) if is_transposed else rows
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    assert read_spectra(tmp_path / "a.csv", 12)[:, 0] == pytest.approx(np.arange(1, 13) / 100)
