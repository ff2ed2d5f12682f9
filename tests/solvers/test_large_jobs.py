"""How a solver is chosen, refused or replaced when a job is large for its memory."""

import tracemalloc

import pytest
from support import RBF, SOLVERS, close, make

import spectral_arl as sa
from spectral_arl._solvers import dual
from spectral_arl_backends._host import free_host_memory


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("n", "megabytes", "settings"),
    [
        (3000, 50, SOLVERS["cholesky"]),
        (3000, 20, {"kernel": RBF, "ridge": 1e-3, "solver": sa.Exact()}),
        (700, 25, SOLVERS["eigh"]),
        (60_000, 8, SOLVERS["nystrom"] | {"solver": sa.Nystrom(200)}),
        (60_000, 8, SOLVERS["random-features"] | {"solver": sa.RandomFeatures(200)}),
        (20_000, 20, {}),
    ],
)
def test_a_fit_stays_within_its_memory_limit(n, megabytes, settings):
    X, y, s = make(n)
    sa.fit(*make(), **settings)  # imports are not the fit's memory
    backend = sa.Backend(memory_limit=f"{megabytes}MB")
    assert peak_bytes(lambda: sa.fit(X, y, s, backend=backend, **settings)) < megabytes * 1e6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": sa.Exact()}, r"on 400,000 rows needs 59\d GiB.*Use solver=sa.Nystrom\(\)"),
        ({"solver": sa.Exact(), "ridge": 0}, r"\(eigh\).*TiB"),
        ({"solver": sa.Nystrom(300_000)}, "300,000 landmarks.*fewer landmarks"),
        ({"solver": sa.RandomFeatures(10**6)}, "1,000,000 random features"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_allocates(settings, message):
    X, y, s = make(400_000, 3)

    def refused():
        with pytest.raises(MemoryError, match=message) as caught:
            sa.fit(X, y, s, backend=sa.Backend(memory_limit="16GiB"), **settings)
        assert isinstance(caught.value, ValueError)

    assert peak_bytes(refused) < 50e6


def test_auto_picks_by_size_and_memory():
    settings = {"kernel": RBF, "ridge": 1e-3}
    for rows, landmarks in ((40, 64), (300, 300), (1500, 500), (10_001, 500)):
        assert sa.fit(*make(rows), adversary="linear", **settings).solver == sa.Nystrom(
            landmarks, means=True
        )
    tight = sa.fit(
        *make(1500), adversary="linear", backend=sa.Backend(memory_limit="8MB"), **settings
    )
    assert "solver=Nystrom(landmarks=250, method='direct', means=True)" in repr(tight)


def test_conjugate_gradients_recompute_what_does_not_fit():
    X, y, s = make(2000)
    settings = {"kernel": RBF, "ridge": 1e-4}
    limited = sa.fit(
        X,
        y,
        s,
        adversary="linear",
        solver=sa.Exact(),
        backend=sa.Backend(memory_limit="10MB"),
        **settings,
    )
    assert limited.solver.method == "cg"
    close(
        limited.transform(X),
        sa.fit(X, y, s, adversary="linear", solver=sa.Exact(), **settings).transform(X),
        1e-3,
    )
    close(limited.evaluate(X, y, s), limited.train, 1e-9)


def test_conjugate_gradients_that_stall_fall_back_or_raise(monkeypatch):
    X, y, s = make(600)
    settings = {"kernel": sa.RBF(0.5), "ridge": 1e-9}
    monkeypatch.setattr(dual, "_CG_USUAL_STEPS", 1)
    monkeypatch.setattr("spectral_arl._solvers.cg._MOST_STEPS", 3)
    assert (
        sa.fit(X, y, s, adversary="linear", solver=sa.Exact(), kernel=RBF, ridge=10.0).solver.method
        == "cg"
    )
    fallen = sa.fit(X, y, s, adversary="linear", solver=sa.Exact(), **settings)
    assert fallen.solver.method == "cholesky"
    close(
        fallen.transform(X),
        sa.fit(X, y, s, adversary="linear", solver=sa.Exact("cholesky"), **settings).transform(X),
        0,
    )
    with pytest.raises(ValueError, match=r"residual of .* not tol=1e-05, in 3 steps.*cholesky"):
        sa.fit(X, y, s, adversary="linear", solver=sa.Exact("cg"), **settings)


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "inactive_file")),
        ("0::/hidden/by/the/container", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_is_respected(tmp_path, line, folder, files):
    group = tmp_path / "sys/fs/cgroup" / folder
    group.mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    (group / files[0]).write_text("1000\n")
    (group / files[1]).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{files[2]} 150\n")
    assert free_host_memory(tmp_path) == 450
    (group / files[0]).write_text("max\n")
    assert free_host_memory(tmp_path) > 10**6


def test_matrices_too_wide_for_one_blas_call_are_split(monkeypatch):
    X, y, s = make(600, 520)
    expected = sa.fit(X, y, s, **SOLVERS["linear"]).weights
    monkeypatch.setattr("spectral_arl_backends._numpy._WIDEST_SYRK", 100)
    close(sa.fit(X, y, s, **SOLVERS["linear"]).weights, expected, 1e-10)
