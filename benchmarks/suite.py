"""Every solver on every backend, beside peers and bare routines, each in its own process."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from . import data, optimality, plans
from .processes import last_line, run_python
from .report import command_line, markdown

_PEERS = {"himalaya": "himalaya", "concept-erasure": "concept_erasure", "cca-zoo": "cca_zoo"}


def machine() -> dict:
    import scipy.linalg
    from threadpoolctl import threadpool_info

    command = [sys.executable, "-m", "spectral_arl", "backends", "--json"]
    return {
        "processor": platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "versions": {"numpy": np.__version__, "scipy": scipy.__version__},
        "blas": sorted({f"{p['internal_api']} {p.get('architecture')}" for p in threadpool_info()}),
        "backends": json.loads(subprocess.check_output(command))["backends"],
    }


def run_case(
    plan: plans.Plan, name: str, budget: float, left: float, log: Path, flags: Sequence[str] = ()
) -> dict:
    """Measure one case, in at most `left` seconds. Whatever it says on the way goes to `log`."""
    job, arguments = plan.cases[name]
    peer = _PEERS.get(arguments.get("library"))
    if peer and not find_spec(peer):
        result = {"skipped": f"{peer} is not installed"}
    elif left < 1:
        result = {"skipped": "no time was left"}
    else:
        words = ["-m", "benchmarks.measure", job, json.dumps(arguments), str(budget), *flags]
        done = run_python(words, left, log, stdout=subprocess.PIPE)
        result = {"failed": done.failure} if done.failure else json.loads(last_line(done.printed))
    print(f"{name}: {_outcome(result)}", file=sys.stderr, flush=True)
    return result | {"arguments": arguments}


def faults(plan: plans.Plan, results: dict) -> list[str]:
    """The cases that broke, gave a wrong result or warned of a fallback, each in a sentence."""
    found = []
    for name, result in results.items():
        if "failed" in result:
            found.append(f"{name} failed: {result['failed']}")
        errors = result.get("errors", {})
        for kind in optimality.violations(errors):
            found.append(f"{name} is wrong: the error in its {kind} is {errors[kind]:.2g}.")
        found += [f"{name} warned: {message}" for message in result.get("warned", [])]
    for ratio in plan.ratios:
        row = evaluate(ratio, results)
        if ratio.measure == "difference" and row and row["met"] is False:
            found.append(f"The {row['ratio']}, is {row['value']:.2g}, not {ratio.target}.")
    return found


def evaluate(ratio: plans.Ratio, results: dict) -> dict | None:
    top, bottom = results.get(ratio.top, {}), results.get(ratio.bottom, {})
    if "seconds" not in top or (isinstance(ratio.bottom, str) and "seconds" not in bottom):
        return None
    if ratio.measure == "difference":
        value = float(np.abs(np.subtract(top["probe"], bottom["probe"])).max())
        label = f"largest difference in Z, {ratio.top} and {ratio.bottom}"
    elif ratio.measure == "accuracy":
        value = top["probe"][0] - bottom.get("probe", [0])[0]
        label = f"accuracy of {ratio.top}, in %"
        if bottom:
            label += f", less that of {ratio.bottom}"
    elif ratio.measure == "bytes":
        value = top["bytes"] / ratio.bottom
        label = f"peak memory of {ratio.top}, over {ratio.bottom / 2**20:,.0f} MiB"
    elif not isinstance(ratio.bottom, str):
        value, label = top["seconds"] / ratio.bottom, f"{ratio.top} over {ratio.bottom} s"
    else:
        value, label = top["seconds"] / bottom["seconds"], f"{ratio.top} over {ratio.bottom}"
    if data.is_stand_in(top["data"]):
        label += " (on generated rows)"
    sign, _, bound = ratio.target.partition(" ")
    met = None
    if sign:
        met = value <= float(bound) if sign == "<=" else value >= float(bound)
    return {"ratio": label, "value": value, "target": ratio.target, "met": met}


def plot(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    timed = dict(sorted((name, r) for name, r in results.items() if "seconds" in r))
    groups = list(dict.fromkeys(name.partition("/")[0] for name in timed))
    colours = [f"C{groups.index(name.partition('/')[0])}" for name in timed]
    figure = Figure(figsize=(10, 1 + 0.2 * len(timed)), layout="constrained")
    panels = [("seconds", 1, "seconds"), ("bytes", 2**20, "peak MiB beyond the input")]
    for ax, (key, unit, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        ax.scatter(
            [max(r[key] / unit, key == "bytes") for r in timed.values()], list(timed), c=colours
        )
        ax.set(xscale="log", xlabel=label, ylim=(len(timed), -1))
        ax.grid(color="0.9")
        ax.set_axisbelow(True)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = command_line(__doc__, "small sizes, whose ratios mean little")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--rounds", type=int, default=1, help="keep each case's best of so many")
    parser.add_argument("--deadline", type=float, default=86_400, help="skip what is left after it")
    parser.add_argument("--libraries", nargs="+", help="by default, all that can run")
    args, start = parser.parse_args(), time.monotonic()

    about, results, stem = machine(), {}, args.out / "speed-cpu"
    backends = [b["name"] for b in about["backends"] if b["available"] and b["name"] != "numpy"]
    backends = [name for name in backends if name in (args.libraries or backends)]
    plan, budget = plans.cpu(10 if args.quick else 1, backends), 0.05 if args.quick else 6.0
    log = stem.with_suffix(".log")
    log.write_bytes(b"")
    for name in [name for name in plan.cases if re.search(args.only, name)] * args.rounds:
        result = run_case(plan, name, budget, args.deadline - (time.monotonic() - start), log)
        results[name] = min(results.get(name, result), result, key=_rank)
        _report(stem, about, plan, results, args.quick)  # for a run that is cut short

    print(_report(stem, about, plan, results, args.quick))
    if find_spec("matplotlib") and any("seconds" in result for result in results.values()):
        plot(results, stem.with_suffix(".png"))
    if found := faults(plan, results):
        print(*found, f"Whole tracebacks are in {log}.", sep="\n", file=sys.stderr)
    return 1 if found else 0


def _report(stem: Path, about: dict, plan: plans.Plan, results: dict, quick: bool) -> str:
    """Write the results as JSON and as Markdown, and return the Markdown."""
    cases = {name: {k: v for k, v in r.items() if k != "probe"} for name, r in results.items()}
    report = {"machine": about, "quick": quick, "cases": cases, "ratios": _ratios(plan, results)}
    stem.with_suffix(".json").write_text(json.dumps(report, indent=1))
    text = "\n\n".join([json.dumps(about), *tables(plan, results)]) + "\n"
    stem.with_suffix(".md").write_text(text)
    return text


def _ratios(plan: plans.Plan, results: dict) -> list[dict]:
    return [found for ratio in plan.ratios if (found := evaluate(ratio, results))]


def _rank(result: dict) -> float:
    """A failure or a warning in any round is kept."""
    return -1 if "failed" in result or result.get("warned") else result.get("seconds", np.inf)


def _outcome(result: dict) -> str:
    if "seconds" in result:
        return f"{result['seconds']:.3g}"
    return result.get("failed") or result["skipped"]


def _case_row(name: str, result: dict) -> list[str]:
    if "seconds" not in result:
        return [name, "", "", _outcome(result), "", "", "", "", ""]
    errors, rows = list(result["errors"].values()), result["arguments"].get("n")
    return [
        name,
        result["data"],
        f"{rows:,}" if rows else "",
        _outcome(result),
        f"{result['first']:.3g}",
        f"{result['bytes'] / 2**20:.0f}",
        result["solver"],
        f"{np.max(errors):.1e}" if errors else "",
        " ".join(result["logged"] or result["warned"]),
    ]


def tables(plan: plans.Plan, results: dict) -> list[str]:
    """The cases and the ratios between them, in Markdown."""
    header = ["case", "data", "rows", "seconds", "first run", "peak MiB", "solver"]
    header += ["error against float64", "fallbacks"]
    verdicts = {True: "met", False: "MISSED", None: ""}
    targets = [
        [r["ratio"], f"{r['value']:.4g}", r["target"], verdicts[r["met"]]]
        for r in _ratios(plan, results)
    ]
    return [
        markdown(header, [_case_row(name, results[name]) for name in sorted(results)]),
        markdown(["ratio", "measured", "target", ""], targets),
    ]


if __name__ == "__main__":
    raise SystemExit(main())
