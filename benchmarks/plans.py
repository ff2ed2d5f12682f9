"""Which jobs run, and which ratios between them are the targets."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ratio:
    """`top` against a case or a number, by "seconds", "bytes", "difference" or "accuracy"."""

    top: str
    bottom: str | float
    target: str = ""  # such as "<= 1.7"
    measure: str = "seconds"


@dataclass
class Plan:
    """`cases` maps a name to a function of `jobs` and its arguments."""

    cases: dict[str, tuple[str, dict]] = field(default_factory=dict)
    ratios: list[Ratio] = field(default_factory=list)

    def case(self, name: str, job: str, **arguments) -> str:
        self.cases[name] = job, arguments
        return name

    def ratio(self, *arguments) -> None:
        self.ratios.append(Ratio(*arguments))


def core(plan: Plan, k: int) -> None:
    """Against scikit-learn and the literal algorithm. Every size is divided by k."""
    case, ratio, n, rows, m = plan.case, plan.ratio, 8000 // k, 30_162 // k, 2000 // k
    exact = {"n": n, "ridge": 1e-4}
    peer = case("exact/KernelRidge", "kernel_ridge", **exact)
    for method in ("auto", "cholesky"):
        ours = case(f"exact/{method}", "fit", solver=method, **exact)
        ratio(peer, ours, ">= 1.5")
        ratio(ours, 8 * n**2, "<= 1.3", "bytes")
    ratio(case("exact/101-point curve", "curve", solver="auto", **exact), "exact/auto", "<= 0.1")
    ratio(case("exact/literal algorithm", "literal", n=n), "exact/auto")
    ours = case("nystrom/numpy", "fit", solver="nystrom", n=rows, m=m)
    ratio(case("nystrom/Nystroem + Ridge", "nystroem_ridge", n=rows, m=m), ours, ">= 3")
    ratio(case("nystrom/101-point curve", "curve", solver="nystrom", n=rows, m=m), ours, "<= 0.1")


def iterative(plan: Plan, k: int) -> None:
    """Nystrom by conjugate gradients, against the Gram matrix that it does not form."""
    case, ratio, shape = plan.case, plan.ratio, {"n": 400_000 // k, "m": 2000 // k}
    tall = {"source": "gaussian:20", "gamma": 1 / 40, "ridge": 1e-6, "ask": False, **shape}
    cg, direct = (
        case(f"iterative/{x}", "fit", solver=f"nystrom:{x}", **tall) for x in ("cg", "direct")
    )
    ratio(cg, case("iterative/bare syrk", "syrk", **shape), "<= 0.8")
    ratio(cg, direct)
    ratio(cg, direct, "<= 0.003", "difference")
    narrow = case("defaults/float32", "fit", solver="defaults", n=30_162 // k, dtype="float32")
    ratio(narrow, "defaults/tuned")


def large(plan: Plan, k: int) -> None:
    """Fashion-MNIST against its floor, the choice of landmarks, and memory as the rows grow."""
    case, ratio, n = plan.case, plan.ratio, 60_000 // k // (2 if k > 1 else 1)
    floor = case("fashion/floor", "half_kernel", n=n, d=784)
    for name, arguments, floors, accuracy in [
        ("defaults", {}, 3, 89.0),
        ("nystrom", {"solver": "nystrom", "m": 8000 // k, "given": True}, 2, 88.8),
        ("exact", {"solver": "exact", "given": True}, 5, 89.9),
    ]:
        ours = case(f"fashion/{name}", "scored", source="fashion", n=n, **arguments)
        ratio(ours, floor, f"<= {floors}")
        ratio(ours, 0, f">= {accuracy}", "accuracy")
    ratio("fashion/exact", 10 * 2**30, "<= 1", "bytes")
    part = {"source": "fashion", "n": 24_000 // k, "solver": "exact", "given": True}
    ours = case("fashion/limited", "scored", memory=7 * 10**8, **part)
    ratio(ours, case("fashion/limited floor", "half_kernel", n=part["n"], d=784), "<= 30")
    ratio(ours, 7 * 10**8, "<= 1", "bytes")

    adult = {"source": "adult", "n": 30_162 // k}
    ours = case("landmarks/auto", "scored", **adult)
    fixed = case("landmarks/2,000", "scored", solver="nystrom", m=2000 // k, **adult)
    ratio(ours, fixed, "<= 0.5")
    ratio(ours, fixed, ">= -0.3", "accuracy")
    ratio(
        case("landmarks/raw", "scored", source="raw adult", n=32_561 // k), 0, ">= 87.1", "accuracy"
    )

    narrow = {"solver": "cg", "source": "gaussian:20", "gamma": 1 / 40, "ridge": 1e-4}
    for n in (8000 // k, 32_000 // k):
        ours = case(f"centres/{n:,}", "fit", n=n, memory=8000 * n, **narrow)
        ratio(ours, 8000 * n, "<= 1", "bytes")


def shapes(plan: Plan, k: int) -> None:
    """Linear fits to many classes, and to sparse rows."""
    case, ratio, shape = plan.case, plan.ratio, {"n": 20_000 // k, "d": 256 // k}
    many, few = (case(f"classes/{c:,}", "classes", count=c, **shape) for c in (1000 // k, 10))
    ratio(many, few, "<= 10")
    text = {"n": 3000 // k, "d": 30_000 // k}
    peer = case("sparse/Ridge", "sparse", ridge=1e-3, library="scikit-learn", **text)
    ratio(case("sparse/given ridge", "sparse", ridge=1e-3, **text), peer, "<= 4")
    ratio(case("sparse/default ridge", "sparse", ridge="auto", **text), peer)


def erasers(plan: Plan, k: int) -> None:
    case, ratio = plan.case, plan.ratio
    for name, job, arguments in [
        ("transform", "erased", {"n": 200_000 // k, "d": 768}),
        ("layer", "layer", {"n": 16, "d": 768, "calls": 10_000 // k}),
        ("batches", "batches", {"n": 16_384 // k, "d": 2048 // k, "size": 32}),
    ]:
        peer = case(f"erase/{name}, concept-erasure", job, library="concept-erasure", **arguments)
        ratio(case(f"erase/{name}", job, **arguments), peer, "<= 1")
    shape = {"n": 20_000 // k, "d": 4096 // k}
    bare = case("erase/bare syrk and Cholesky", "gram_and_cholesky", **shape)
    ratio(case("erase/many columns", "erase", **shape), bare, "<= 1.7")
    wide, square = (case(f"erase/200 x {d:,}", "erase", n=200, d=d) for d in (2000, 200))
    ratio(wide, square, "<= 20")


def cpu(k: int, backends: list[str]) -> Plan:
    plan = Plan()
    core(plan, k)
    case, ratio, rows, m = plan.case, plan.ratio, 30_162 // k, 2000 // k
    exact, nystrom = {"n": 8000 // k, "ridge": 1e-4}, {"solver": "nystrom", "n": rows, "m": m}
    ratio(case("exact/himalaya", "kernel_ridge", library="himalaya", **exact), "exact/auto")
    ratio("nystrom/numpy", case("nystrom/bare syrk", "syrk", n=rows, m=m), "<= 1.5")
    narrow = case("nystrom/float32", "fit", dtype="float32", **nystrom)
    ratio(narrow, "nystrom/numpy", "<= 1.15")
    ratio(narrow, "nystrom/numpy", "<= 0.001", "difference")

    n = 20_000 // k
    cg = case("large exact/cg", "fit", solver="auto" if k == 1 else "cg", n=n)
    ratio(cg, case("large exact/bare Cholesky", "factorise", routine="cholesky", n=n), "<= 0.5")
    ratio(cg, case("large exact/cholesky", "fit", solver="cholesky", n=n), "<= 0.001", "difference")
    limit = 2**31 // k**2
    ratio(
        case("large exact/limited", "fit", solver="auto", n=rows, memory=limit),
        limit,
        "<= 1",
        "bytes",
    )

    n = 200_000 // k
    wide = {"solver": "linear", "n": n, "dtype": "float32", "source": "gaussian:768", "ridge": 1e-3}
    ours = case("linear/numpy", "fit", **wide)
    ratio(ours, case("linear/bare X.T @ X", "gram", n=n, d=768), "<= 1.3")
    peer = case("linear/concept-erasure", "erase", n=n, d=768, library="concept-erasure")
    ratio(peer, ours, ">= 2.5")
    ratio(peer, case("linear/erase", "erase", n=n, d=768))

    tall = {"solver": "nystrom", "m": 1000 // k, "source": "gaussian:20", "gamma": 1 / 40}
    few, many = (case(f"rows/{n:,}", "fit", n=n, **tall) for n in (10**5 // k, 10**6 // k))
    ratio(many, few, "<= 11")
    ratio(many, 2**30, "<= 1", "bytes")

    ratio(
        case("defaults/tuned", "fit", solver="defaults", n=rows, ask=False),
        case("defaults/given", "refit", n=rows),
        "<= 3",
    )
    reviews = {"n": 9852 // k, "source": "reviews"}
    ours = case("reviews/tuned", "fit", solver="defaults", ask=False, **reviews)
    ratio(ours, case("reviews/given", "refit", **reviews), "<= 1.8")
    iterative(plan, k)
    large(plan, k)
    shapes(plan, k)
    erasers(plan, k)
    views = {"n": 50_000 // k, "d": 200}
    ratio(
        case("cca/cca-zoo", "cca", library="cca-zoo", **views),
        case("cca/numpy", "cca", **views),
        ">= 2",
    )
    for name, count in (("all rows", rows), ("one row", 1)):
        case(f"transform/{name}", "transform", n=rows, m=m, rows=count)
    files = (
        case(f"file/{s}", "from_file", suffix=s, n=200_000 // k, d=32) for s in ("csv", "parquet")
    )
    ratio(*files, "<= 1.5")
    ratio(*(case(f"import/{name}", "importing", module=name) for name in ("spectral_arl", "numpy")))

    solvers = {
        "nystrom": nystrom,
        "linear": wide,
        "cholesky": {"solver": "cholesky", **exact},
        "cg": {"solver": "cg", **exact},
        "eigh": {"solver": "eigh", "n": 3000 // k, "ridge": 1e-4},
        "random features": nystrom | {"solver": "random"},
    }
    for name, arguments in solvers.items():
        base = case(f"{name}/numpy", "fit", **arguments)
        for backend in backends:
            other = case(
                f"{name}/{backend}", "fit", backend=backend, gpu=backend == "cupy", **arguments
            )
            ratio(other, base, "<= 1.5" if backend == "jax" else "")
    return plan


def gpu(k: int, backend: str, on_gpu: bool) -> Plan:
    """One library against float64, NumPy and its own bare routines. What matters most is first."""
    plan, where = Plan(), {"backend": backend, "gpu": on_gpu}
    _headlines(plan, k, where)
    if backend != "numpy":
        _against_numpy(plan, k, where)
    _against_floors(plan, k, where)
    return plan


def _headlines(plan: Plan, k: int, where: dict) -> None:
    """Each fit is checked in float64. The times are targets on an H100."""
    case, ratio, backend = plan.case, plan.ratio, where["backend"]
    checked = {"check": True, **where}
    # On few rows a fit would choose a direct solve, so it is given the method of the full size.
    nystrom, every_row = ("nystrom", "exact") if k == 1 else ("nystrom:cg", "mixed")
    shape = {"n": 10**6 // k, "m": 10_000 // k, "source": "gaussian:20", "gamma": 1 / 40, **checked}
    ours = case(f"nystrom/{backend}", "fit", solver=nystrom, ridge=1e-4, ask=False, **shape)
    ratio(ours, 2, "<= 1")
    images = {"source": "fashion", "n": 60_000 // k, **checked}
    exact = case(f"fashion/{backend}", "scored", solver=every_row, given=True, **images)
    ratio(exact, 1, "<= 1")
    adult = case(f"adult/{backend}", "scored", source="adult", n=30_162 // k, **checked)
    tuned = case(f"fashion, defaults/{backend}", "scored", **images)
    ratio(exact, case(f"fashion/bare {backend}", "half_kernel", n=images["n"], d=784, **where))
    for ours in (exact, tuned, adult):
        ratio(ours, 0, "", "accuracy")


def _against_numpy(plan: Plan, k: int, where: dict) -> None:
    case, ratio, backend = plan.case, plan.ratio, where["backend"]
    for name, arguments in {
        "cholesky": {"solver": "cholesky", "n": 5000 // k},
        "nystrom": {"solver": "nystrom:direct", "n": 30_000 // k, "m": 2000 // k},
    }.items():
        ours = case(f"small {name}/{backend}", "fit", **arguments, **where)
        ratio(base := case(f"small {name}/numpy", "fit", **arguments), ours)
        ratio(ours, base, "<= 1e-7", "difference")


def _against_floors(plan: Plan, k: int, where: dict) -> None:
    case, ratio, backend = plan.case, plan.ratio, where["backend"]
    adult = {"solver": "defaults", "n": 30_162 // k, "check": True, **where}
    ratio(case(f"adult, float32/{backend}", "fit", dtype="float32", **adult), f"adult/{backend}")
    for routine, n in (("cholesky", 40_000 // k), ("eigh", 10_000 // k)):
        census = {"source": "census", "n": n, "check": True, **where}
        ours = case(f"{routine} {n:,}/{backend}", "fit", solver=routine, **census)
        ratio(
            ours,
            case(f"{routine} {n:,}/bare {backend}", "factorise", routine=routine, n=n, **where),
            "<= 1.3",
        )
    shape = {"n": 10**6 // k, "m": 10_000 // k, **where}
    for dtype in ("float64", "float32"):
        census = {"source": "census", "ridge": 1e-4, "dtype": dtype, **shape}
        ours = case(f"nystrom {dtype}/{backend}", "fit", solver="nystrom", **census)
        bare = case(
            f"nystrom {dtype}/bare {backend}",
            "syrk",
            solve=dtype == "float32",
            dtype=dtype,
            **shape,
        )
        ratio(ours, bare, "<= 1.3")
    embeddings = {"n": 200_000 // k // k, "source": "gaussian:768", "dtype": "float32", **where}
    case(f"defaults, embeddings/{backend}", "fit", solver="defaults", ask=False, **embeddings)
    for model in ("certified", "erase", "cca", "nonlinear erase"):
        case(f"{model}/{backend}", "model", kind=model, n=100_000 // k, d=768 // k, **where)
