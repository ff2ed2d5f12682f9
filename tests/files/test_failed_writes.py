"""An error of the system while a file is written names that file."""

import errno

import pytest
from cli_support import EXPECTED


@pytest.mark.parametrize("output", ["z.csv", "z.csv.gz", "z.parquet"])
def test_a_file_that_grows_past_the_limit_is_named(cli, tmp_path, output):
    resource = pytest.importorskip("resource")
    EXPECTED.save("m.npz")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        text = cli("transform", "m.npz", "clean.csv", "-o", output, code=2)
        with pytest.raises(OSError, match=r"other\.npz") as caught:
            EXPECTED.save("other.npz")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"error: {output}: File too large" in text
    assert caught.value.errno == errno.EFBIG
    assert {path.name for path in tmp_path.iterdir()} == {"clean.csv", "m.npz"}


def test_an_output_cannot_put_a_line_break_in_the_report(cli):
    words = "fit", "clean.csv", "--target", "grade", "--sensitive", "sex", "-o", "m\n.npz"
    assert r"'m\n.npz' has a control character" in cli(*words, code=2)
