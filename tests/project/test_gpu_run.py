"""ci/gpu can fail, and says why: on a fallback, a wrong result, a crash, a hang or absent data."""

import os
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest
from support import RBF, make, shared

import spectral_arl as sa
from benchmarks import data, fallbacks, gpu, measure, plans
from benchmarks.processes import run_python

ROOT = Path(__file__).parents[2]
X, y, s = make()
CG = {"kernel": RBF, "ridge": 1e-3, "solver": sa.Nystrom(40, "cg"), "lam": 1}
posix = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")


def faults_of(job, rehearse=False, **arguments):
    """Why a run would fail whose only case is this one, measured in this process."""
    result = measure.measure(job, arguments, 0) | {"arguments": arguments}
    run = gpu.Run(Namespace(rehearse=rehearse), plans.Plan(), [], results={"case": result})
    return "\n".join(run.faults())


def test_a_fit_that_keeps_to_its_path_has_no_fallback():
    with fallbacks.recorded() as found:
        sa.fit(X, y, s, **CG)
    assert found == fallbacks.Fallbacks()
    assert faults_of("fit", solver="nystrom", n=300, m=40, source="census", check=True) == ""


def test_a_fallback_to_numpy_fails_the_run(fake_cupy):
    fake_cupy.status = 100
    faults = faults_of("fit", solver="linear", n=300, source="census", backend="cupy")
    assert 'case warned: backend="cupy" cannot be used, so NumPy runs' in faults


def test_a_fallback_from_our_cuda_code_is_recorded(fake_cupy):
    fake_cupy.spoils_kernels = True
    with fallbacks.recorded() as found:
        sa.fit(X, y, s, backend="cupy", **CG)
    assert "our CUDA code for the rbf kernel is wrong" in found.warned[0]


def test_a_silent_fallback_to_float64_fails_the_run():
    arguments = {"solver": "cholesky", "n": 300, "source": "gaussian:3", "ridge": 1e-9}
    faults = faults_of("fit", dtype="float32", ask=False, **arguments)
    assert 'fell back: The method "cholesky" in float32 gave way to "cholesky" in float64' in faults
    assert "warned" not in faults
    assert 'warned: dtype="float32" is not accurate' in faults_of(
        "fit", dtype="float32", **arguments
    )


def test_a_silent_fallback_from_conjugate_gradients_fails_the_run(monkeypatch):
    monkeypatch.setattr("spectral_arl._solvers.dual._CG_USUAL_STEPS", 1)  # so that they get few
    faults = faults_of("fit", solver="auto", n=400, source="gaussian:20")
    assert 'fell back: The method "cg" in float64 gave way to "cholesky" in float64' in faults
    assert "warned" not in faults


def test_other_warnings_are_still_shown():
    rows = X.copy()
    rows[7, 3] = 1e9
    with pytest.warns(UserWarning, match="at row 7"), fallbacks.recorded() as found:
        sa.fit(rows, y, s, kernel="linear", ridge=1e-3, lam=1)
    assert found.warned == []


def test_a_wrong_solve_fails_the_run(monkeypatch):
    fit = sa.fit
    monkeypatch.setattr(sa, "fit", lambda *rows, **asked: fit(*rows, **asked | {"ridge": 2e-3}))
    arguments = {"solver": "nystrom", "n": 300, "m": 40, "ridge": 1e-3, "source": "census"}
    assert "case is wrong: the error in its solve" in faults_of("fit", check=True, **arguments)


def test_a_difference_from_numpy_fails_the_run():
    plan = plans.Plan(ratios=[plans.Ratio("ours", "numpy", "<= 1e-7", "difference")])
    results = {
        name: {"seconds": 1, "data": "generated", "probe": [value]}
        for name, value in {"ours": 1e-6, "numpy": 0}.items()
    }
    (fault,) = gpu.Run(Namespace(rehearse=False), plan, [], results=results).faults()
    assert "largest difference in Z, ours and numpy, is 1e-06" in fault


def test_absent_data_fails_the_run_but_not_its_rehearsal(monkeypatch):
    monkeypatch.setattr(data, "available", lambda name: False)
    arguments = {"source": "fashion", "n": 200, "solver": "mixed", "given": True}
    assert "in place of Fashion-MNIST, which is absent" in faults_of("scored", **arguments)
    assert faults_of("scored", rehearse=True, **arguments) == ""


def test_the_headline_cases_come_first_and_are_checked():
    cases = plans.gpu(1, "cupy", on_gpu=True).cases
    first = [(a["source"], a["n"], a["check"]) for _, a in list(cases.values())[:4]]
    sources = [("gaussian:20", 10**6), ("fashion", 60_000), ("adult", 30_162), ("fashion", 60_000)]
    assert first == [(*source, True) for source in sources]


@posix
@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "it was ended by signal 11"),
        ("time.sleep(60)", "it was stopped after 2 seconds"),
    ],
)
def test_the_log_keeps_the_whole_traceback(fault, failure, tmp_path):
    script = f"import os, signal, time\ndef inner(): {fault}\ndef outer(): inner()\nouter()"
    done = run_python(["-c", script], 2, tmp_path / "log", cwd=tmp_path, stdout=subprocess.PIPE)
    assert done.failure.startswith(failure)
    assert ("in inner" in done.logged, "in outer" in done.logged) == (True, True)
    assert done.logged in (tmp_path / "log").read_text()


FAILS_THEN_CRASHES = """
import os
def test_first():
    assert 6 * 7 == 41
def test_second():
    os.write(2, b"the last words of a native library")
    os._exit(1)
"""


@posix
@pytest.mark.slow
def test_a_crash_of_the_tests_loses_no_earlier_failure(tmp_path, monkeypatch):
    (tmp_path / "test_numpy.py").write_text(FAILS_THEN_CRASHES)
    monkeypatch.setattr(gpu, "_TESTS", [str(tmp_path / "test_numpy.py")])
    monkeypatch.chdir(ROOT)
    run = gpu.Run(Namespace(rehearse=False, device="cpu", log=tmp_path / "log"), plans.Plan(), [])
    gpu.run_tests(run, "numpy", 60)
    log = (tmp_path / "log").read_text()
    assert "assert 6 * 7 == 41" in log
    assert "the last words of a native library" in log
    assert run.faults()[0].startswith("The tests on numpy failed")


def ci_gpu(folder, *words, **settings):
    settings |= {"PYTHON": sys.executable, "REPORTS": str(folder), "CUDA_VISIBLE_DEVICES": ""}
    command = [ROOT / "ci" / "gpu", *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)


@posix
@pytest.mark.slow
def test_ci_gpu_fails_without_a_card_for_the_library_that_was_named(tmp_path):
    done = ci_gpu(tmp_path)
    assert (done.returncode, "CuPy has no GPU here" in done.stderr) == (2, True)
    assert "FAILED\n\n- CuPy has no GPU here" in (tmp_path / "gpu.md").read_text()
    done = ci_gpu(tmp_path, "jax")
    assert (done.returncode, "JAX has no GPU here" in done.stderr) == (2, True)
    assert "cupy" not in (tmp_path / "gpu.log").read_text()


@posix
@pytest.mark.slow
def test_a_case_that_runs_out_of_time_fails(tmp_path):
    done = ci_gpu(tmp_path, "--rehearse", "--limit", "0", "--only", "small cholesky/numpy")
    assert done.returncode == 1
    assert "small cholesky/numpy did not run: no time was left" in done.stdout


@posix
@pytest.mark.slow
def test_two_libraries_write_one_report_that_says_which_data_is_absent(tmp_path):
    words = "--rehearse", "numpy", "cupy", "--only", "^adult/"
    done = ci_gpu(tmp_path, *words, SPECTRAL_ARL_DATA=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gpu.log", "gpu.md"]
    for library in ("numpy", "cupy"):
        row = f"| adult/{library} | generated rows in place of Adult, which is absent |"
        assert row in (tmp_path / "gpu.md").read_text()


@posix
@pytest.mark.slow
def test_the_rehearsal_runs_on_real_rows_where_they_are(tmp_path):
    folder = shared("adult.npz").parent
    done = ci_gpu(tmp_path, "--rehearse", "--only", "^adult/", SPECTRAL_ARL_DATA=str(folder))
    assert (done.returncode, "| adult/cupy | Adult | 754 |" in done.stdout) == (0, True)


@posix
@pytest.mark.slow
def test_nothing_is_packed_without_the_real_data(tmp_path):
    done = ci_gpu(tmp_path, "--vendor", SPECTRAL_ARL_FASHION=str(tmp_path))
    assert (done.returncode, "train-images-idx3-ubyte.gz" in done.stderr) == (1, True)
