"""The examples of the README and the manual run, and their links lead somewhere."""

import inspect
import os
import re
import shlex
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest
import released

import spectral_arl as sa

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS = {
    "embeddings": ("torch", "jax"),
    "scores": ("torch", "onnxscript", "onnxruntime"),
    "removing-a-site": ("torch", "anndata"),
}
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
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    for needed in ("pyarrow", "matplotlib", "opendp", "distributed", *NEEDS.get(page.stem, ())):
        pytest.importorskip(needed)
    command = [sys.executable, "-W", "error::UserWarning", "-c", "\n".join(script(page))]
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@every_page
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_one_entry_for_everything_public():
    pages = (ROOT / "docs" / "reference").glob("*.md")
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    modules = sa, sa.plot, sa.privacy, sa.sklearn
    public = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert sorted(re.findall(r"^::: (\S+)", text, re.MULTILINE)) == sorted(public)


def public_members():
    """(name, function or property, whether it is called) for all that users can reach."""
    for module in (sa, sa.plot, sa.privacy, sa.sklearn):
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.isclass(value):
                yield f"{module.__name__}.{name}", value, True
                continue
            for member in released.members(value):
                found = getattr(value, member, None)
                if callable(found) or isinstance(found, property | cached_property):
                    yield f"{module.__name__}.{name}.{member}", found, callable(found)


def documented(text):
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n\w+\n-+|$)", text, re.DOTALL)
    entries = re.findall(r"^(\w[\w, ]*)", section[1] if section else "", re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


def test_every_public_function_documents_its_parameters_and_its_result():
    lacking = []
    for name, member, called in public_members():
        text = inspect.getdoc(member) or ""
        wanted = set(inspect.signature(member).parameters) - {"self"} if called else set()
        if not text or wanted - documented(text) or (called and "\nReturns\n" not in text):
            lacking.append(name)
    assert lacking == []


def test_every_public_class_that_users_make_documents_its_parameters():
    lacking = []
    for name, parameters in released.interface().items():
        module, _, last = name.rpartition(".")
        kind = getattr(sys.modules.get(module), last, None)
        made = inspect.isclass(kind) and last not in ("Budget", "Guarantee")
        if made and {p[0] for p in parameters or ()} - documented(inspect.getdoc(kind)):
            lacking.append(name)
    assert lacking == []


@every_page
def test_links_to_code_name_what_is_there(page):
    for name, path in re.findall(
        r"\[`([\w.]+)`\]\(([^)]+\.py)\)", page.read_text(encoding="utf-8")
    ):
        source = (page.parent / path).read_text(encoding="utf-8")
        parts = [] if name.endswith(".py") else name.split(".")
        assert all(re.search(rf"(def|class) {part}\b", source) for part in parts), name
