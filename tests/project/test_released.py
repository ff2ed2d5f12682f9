"""A program written against a release keeps working. The records are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest
import released
from support import close

RECORDS = sorted((Path(__file__).parents[1] / "fixtures" / "releases").glob("*.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def record(request):
    found = json.loads(request.param.read_text(encoding="utf-8"))
    # The defaults that have changed, with their upgrade steps in CHANGELOG.md.
    for name in ("fit", "frontier", "SpectralARL", "SpectralARLClassifier", "SpectralARLRegressor"):
        module = "spectral_arl" if name.islower() else "spectral_arl.sklearn"
        for parameter in found["interface"].get(f"{module}.{name}", ()):
            if parameter[0] == "kernel" or (parameter[0] == "adversary" and name != "frontier"):
                parameter[2] = "'auto'"
    for flag in ("fit --adversary", "fit --kernel", "frontier --kernel"):
        found["flags"][f"spectral-arl {flag}"][1] = "auto"
    return found


def still_accepts(old, new):
    """Whether every call of the `old` parameters means the same with the `new` ones."""
    positional = [p for p in old if p[1] != "KEYWORD_ONLY"]
    return (
        new[: len(positional)] == positional
        and all(p in new for p in old)
        and all(p[2] is not None for p in new if p not in old)
    )


def test_the_comparison_notices_a_break():
    X, seed = ["X", "POSITIONAL_OR_KEYWORD", None], ["seed", "KEYWORD_ONLY", "0"]
    assert still_accepts([X], [X, seed])
    for broken in ([X], [seed, X], [X, [*seed[:2], "1"]], [X, seed, ["S", "KEYWORD_ONLY", None]]):
        assert not still_accepts([X, seed], broken)


def test_names_and_arguments(record):
    today = released.interface()
    assert [name for name in record["interface"] if name not in today] == []
    calls = {name: old for name, old in record["interface"].items() if old is not None}
    assert [name for name, old in calls.items() if not still_accepts(old, today[name])] == []


def test_flags(record):
    today = released.flags()
    for name, (count, default, required, choices) in record["flags"].items():
        assert today[name][:2] == [count, default], name
        assert today[name][2] <= required, name
        assert set(choices) <= set(today[name][3]), name
    commands = {name.partition(" -h")[0] for name in record["flags"] if name.endswith(" -h")}
    added = {name: flag for name, flag in today.items() if name not in record["flags"]}
    assert not [n for n, flag in added.items() if flag[2] and n.partition(" -")[0] in commands]


def test_results(record):
    today = released.results()
    for name, values in record["results"].items():
        close(np.array(today[name]), np.array(values), 1e-7)
