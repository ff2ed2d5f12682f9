"""The fixtures: one that runs a test on every array library, and one that runs commands."""

import os
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import pytest

from spectral_arl._cli.main import main
from spectral_arl_backends import Unavailable, adapter_for, adapter_named

LIBRARIES = ["numpy", "jax", "torch", "strict", "cupy"]


def quick_compilation_flags():
    """The tests' arrays are tiny, so JAX would spend nearly all its time on optimising their code.

    jaxlib exits at a flag that it does not know, with a message that only `pytest -s` shows.
    """
    flags = [
        "--xla_backend_optimization_level=0",
        "--xla_llvm_disable_expensive_passes=true",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
    if find_spec("jaxlib") and version("jaxlib").startswith("0.10."):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    return " ".join(flags)


os.environ.setdefault("XLA_FLAGS", quick_compilation_flags())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """JAX compiles each operation for each shape, so only its main test is among the quick ones.

    `-k jax` selects the tests that take the fixture of that name too.
    """
    for item in items:
        if "jax" in item.fixturenames:
            item.extra_keyword_matches.add("jax")
        on_jax = hasattr(item, "callspec") and item.callspec.params.get("xp") == "jax"
        if on_jax and item.originalname != "test_agrees_with_the_reference":
            item.add_marker(pytest.mark.slow)


@dataclass
class Library:
    ops: object

    @property
    def name(self):
        return self.ops.name

    def __call__(self, values, dtype="float64"):
        return self.ops.from_host(np.array(values), dtype)

    def owns(self, array):
        return adapter_for(array) == self.ops


@pytest.fixture(params=LIBRARIES)
def xp(request):
    """Puts arrays on a library: JAX with x64 off, array-api-strict away from its default device."""
    return library_named(request.param, request)


def library_named(name, request):
    """The library, or else the double in place of CuPy, or a skip in place of any other.

    SPECTRAL_ARL_REQUIRE lists those that must really be there, as in "jax,torch" or "cupy:gpu".
    """
    if name == "strict":
        strict = pytest.importorskip("array_api_strict")
        return Library(adapter_for(strict.zeros(1, device=strict.Device("device1"))))
    entries = os.environ.get("SPECTRAL_ARL_REQUIRE", "").split(",")
    required = dict(entry.partition(":")[::2] for entry in entries)
    try:
        return Library(adapter_named(name, required.get(name) or None))
    except Unavailable as reason:
        if name in required:
            raise
        if name != "cupy":
            pytest.skip(str(reason))
    return Library(request.getfixturevalue("fake_cupy").adapter)


@pytest.fixture
def fake_cupy(monkeypatch):
    """Our CuPy adapter, over a double that has CuPy's hazards. Used where there is no GPU."""
    import cupy_double

    yield from cupy_double.install(monkeypatch)


@pytest.fixture(params=["cupy"])
def card(request):
    """Our CuPy adapter, on a real card if there is one, and otherwise over the double.

    The parameter only names the library in the test's id, for `-k cupy`.
    """
    return library_named(request.param, request).ops


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds clean.csv, and returns all that it printed."""
    pytest.importorskip("pyarrow")
    from cli_support import CLEAN  # which needs pandas

    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")

    def run(*words, code=0):
        assert main([str(word) for word in words]) == code
        printed = capsys.readouterr()
        return printed.out if "--json" in words else printed.out + printed.err

    return run
