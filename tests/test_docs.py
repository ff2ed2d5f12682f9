"""The examples of the README and the manual run, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import spectral_arl as sa

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def script(page):
    """A page's Python blocks, and its shell blocks that call spectral-arl, in order."""
    text = page.read_text(encoding="utf-8")
    for skip, language, code in re.findall(r"(<!-- not run.*\n)?```(\w+)\n((?s:.*?))```", text):
        if language == "python" and not skip:
            yield code
        elif code.startswith("spectral-arl") and not skip and page.stem != "private-sites":
            for line in code.replace("\\\n", "").splitlines():
                words = shlex.split(line, comments=True)[1:]
                yield f"from spectral_arl._cli.main import main; assert main({words}) == 0"


@pytest.mark.parametrize("page", [p for p in PAGES if any(script(p))], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    for needed in ("pyarrow", "matplotlib", "opendp", "distributed"):
        pytest.importorskip(needed)
    command = [sys.executable, "-W", "error::UserWarning", "-c", "\n".join(script(page))]
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@every_page
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [name for module in (sa, sa.plot, sa.privacy, sa.sklearn) for name in module.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
