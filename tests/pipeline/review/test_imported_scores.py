from math import nan

import numpy as np
import pytest

from endostream import InputError
from pipeline.review.imported_scores import MAX_BAND_COUNT, MAX_FILE_BYTES, read_scores

FILE_NAMES = ["a.jpg", "é 2.jpg", "c.jpg"]
TABLES = {
    "plain": "frame,polyp\n0,0.25\n2,0.5\n",
    "semicolons": "Model 7\n\nFrame;polyp;\n2;0,5;\n0;0,25;\n1;;\nMean;0,375;\n",
    "percentages": "frame\tpolyp\n0\t25%\n1\tNA\n2\t50 %\n",
    "pandas": ",frame,polyp\n0,0.0,0.25\n1,2.0,5e-1\n",
    "file names": "filename;label;polyp\nC:\\x\\A.JPG;no;0,25\ne\u0301 2;no;\nx/c.jpg;yes;0,5\n",
    "run --csv": "frame,seconds,status,repeat,score: polyp\n0,0,unchecked,0,.25\n2,1,,0,.5",
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TABLES)
def test_table_gives_the_same_scores_in_any_spelling(tmp_path, name, encoding):
    (path := tmp_path / "scores.csv").write_text(TABLES[name], encoding)
    ((label, values),) = read_scores(path, 3, FILE_NAMES)
    assert label == "polyp"
    np.testing.assert_array_equal(values, [0.25, nan, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("0,0.5\n", "needs a header"),
        ("frame,label\n0,polyp\n", "no column of numbers"),
        ("frame,a\n3,1\n", "line 2: there is no frame 3; frames are numbered from 0 to 2"),
        ("frame,a\n1.000,1\n", "line 2: '1.000' is not a frame number"),
        ("frame,a\n0,1\n0,2\n", "lines 2 and 3 are both for frame 0"),
        ("frame,a\n0,1\n1,high\n", "line 3: 'high' is not a plain number"),
        ("frame,a\n0,0,5\n", "line 2 has 3 cells"),
        ('frame,a\n0,7\n1,"1,250"\n', "line 3: the comma in '1,250' may mark"),
        ("frame,a\n0,1e40\n", "line 2: '1e40' is over"),
        ("file,a\nd.jpg,1\n", "no file named 'd.jpg'"),
        (
            "frame" + ",a" * (MAX_BAND_COUNT + 1) + "\n0" + ",1" * (MAX_BAND_COUNT + 1),
            "limit is 16",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_table_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scores(path, 3, FILE_NAMES)


def test_oversized_table_is_refused_unread(tmp_path):
    with (path := tmp_path / "scores.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over 32 MiB"):
        read_scores(path, 3, None)
