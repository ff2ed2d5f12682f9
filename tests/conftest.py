"""The fixtures: one that runs a test on every array library, and one that runs commands."""

import os
from dataclasses import dataclass

import numpy as np
import pytest

from spectral_arl._cli.main import main
from spectral_arl_backends import Unavailable, adapter_for, adapter_named

# The tests' arrays are tiny, so JAX would spend nearly all its time on optimising their code.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
)

LIBRARIES = ["numpy", "jax", "torch", "strict", "cupy"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """JAX compiles each operation for each shape, so only its main test is among the quick ones."""
    for item in items:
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
def xp(request, monkeypatch):
    """Puts arrays on a library: JAX with x64 off, array-api-strict away from its default device.

    SPECTRAL_ARL_REQUIRE lists libraries that must not be skipped, as in "jax,torch" or "cupy:gpu".
    """
    name = request.param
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
