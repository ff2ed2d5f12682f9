"""The audit's false alarms, the share of planted leaks that it finds, and its cost.

python -m benchmarks.audit [--part alarms leaks cost]
"""

import sys
import time

import numpy as np
from scipy.stats import binomtest

import spectral_arl as sa

from . import data
from .report import command_line, markdown, write_csv


def case(Z, S, **more) -> dict:
    return {"Z": Z, "Y": None, "S": S, **more}


def coin(rng, rows: int) -> np.ndarray:
    return rng.random(rows) < 0.5


def few(rng, count: int, rows: int) -> np.ndarray:
    return rng.permutation(rows) < count


def visits(rng, people: int, shift: float = 0.0) -> dict:
    """Each person has one to eight rows, which lie close together, and one S."""
    person = np.repeat(np.arange(people), rng.integers(1, 9, people))
    s = coin(rng, people)[person]
    Z = rng.normal(size=(people, 3))[person] + 0.1 * rng.normal(size=(len(person), 3))
    return case(Z + shift * s[:, None], s, groups=person)


def drifting(rng) -> dict:
    """Both Z and S mostly persist through a person's rows."""
    person = np.repeat(np.arange(50), 4)
    s = coin(rng, 50)[person] ^ (rng.random(200) < 0.15)
    return case(rng.normal(size=50)[person] + 0.1 * rng.normal(size=200), s, groups=person)


def branches(rng, shift: float = 0.0) -> dict:
    """30 branches of 20 rows, which differ in Z and in their share of S."""
    branch = np.repeat(np.arange(30), 20)
    s = rng.random(600) < rng.uniform(0.2, 0.8, 30)[branch]
    return case(rng.normal(size=30)[branch] + rng.normal(size=600) + shift * s, s, groups=branch)


def sequences(rng) -> dict:
    """Z and S each wander along a sequence, with no regard to the other."""
    z, s = rng.normal(size=(2, 30, 15)).cumsum(axis=2).reshape(2, -1)
    return case(np.exp(z / 3), s > 1, groups=np.repeat(np.arange(30), 15))


def copies(rng, distinct: int, shift: float = 0.0) -> dict:
    row = np.repeat(np.arange(distinct), rng.geometric(0.5, distinct))
    s = coin(rng, distinct)
    return case((rng.normal(size=distinct) + shift * s)[row], s[row])


def given_test(rng) -> dict:
    first, second = ((rng.normal(size=(80, 2)), None, coin(rng, 80)) for _ in range(2))
    return case(first[0], first[2], test=second)


def teeth(rng, height: float, rows: int = 4000) -> dict:
    """Z zigzags with age, five years at a time, and has no trend within or between quartiles."""
    years = rng.integers(20, 80, rows)
    z = height * (np.abs(years % 5 - 2) - 1.2) + rng.normal(size=rows)
    return case(z, {"age": sa.Numeric(years)})


NULLS = {
    "160 rows of noise, a group of 8": lambda r: case(r.normal(size=(160, 2)), few(r, 8, 160)),
    "a 3% flag, a 4% group, 400 rows": lambda r: case(few(r, 12, 400), few(r, 16, 400)),
    "rounded scores, three uneven classes": lambda r: case(
        r.normal(size=160).round(1), r.choice(list("abc"), 160, p=[0.7, 0.25, 0.05])
    ),
    "heavy tails in Z and in a numeric S": lambda r: case(
        r.standard_cauchy((100, 2)), r.lognormal(0, 2, 100)
    ),
    "two attributes and their combination": lambda r: case(
        r.normal(size=(100, 2)), {"a": coin(r, 100), "b": few(r, 20, 100)}
    ),
    "60 people's visits, with groups=": lambda r: visits(r, 60),
    "visits in which S changes, with groups=": drifting,
    "100 distinct rows, with copies": lambda r: copies(r, 100),
    "40 distinct rows, 10 times each": lambda r: case(
        np.repeat(r.normal(size=(40, 2)), 10, axis=0), np.repeat(coin(r, 40), 10)
    ),
    "80 rows, and 80 more as test=": given_test,
    "30 branches with mixed S, with groups=": branches,
    "30 sequences in which Z and S wander, with groups=": sequences,
    "age in narrow bins, 800 rows": lambda r: teeth(r, 0, 800),
}


def parity(rng, count: int = 2, rows: int = 2000) -> dict:
    S = {name: coin(rng, rows) for name in "abc"[:count]}
    return case(sum(S.values()) % 2, S)


def thin(rng, rows: int = 2000, size: float = 0.003) -> dict:
    z, s = rng.normal(size=rows), coin(rng, rows)
    return case(np.column_stack([z, z + size * s]), s)


def shifted(rng, shift: float, wild: float | None = None, rows: int = 2000) -> dict:
    Z, s = rng.normal(size=(rows, 2)), coin(rng, rows)
    Z[:, 0] += shift * s
    if wild:
        Z[rng.integers(rows), 0] = wild
    return case(Z, s)


def confined(rng, share: float, rows: int = 2000) -> dict:
    """On a few rows, one column is far out, on the side that S gives."""
    Z, s = rng.normal(size=(rows, 2)), coin(rng, rows)
    shown = few(rng, round(share * rows), rows)
    Z[shown, 0] += np.where(s[shown], 5, -5)
    return case(Z, s)


def corner(rng, rows: int = 2000) -> dict:
    """Where a rare flag is set, the sign of another column is S."""
    Z, s, flag = rng.normal(size=(rows, 2)), coin(rng, rows), few(rng, rows // 20, rows)
    Z[flag, 0] = np.abs(Z[flag, 0]) * np.where(s[flag], 1, -1)
    return case(np.column_stack([Z, flag]), s)


def one_site(rng, rows: int = 2000) -> dict:
    Z, site = rng.normal(size=(rows, 2)), rng.integers(0, 20, rows)
    Z[site == 7, 0] += 1.5
    return case(Z, sa.Classes(site))


def age(rng, rows: int = 1000) -> dict:
    years = rng.integers(20, 70, rows)
    z = 0.3 * (years - years.mean()) / years.std() + 0.91**0.5 * rng.normal(size=rows)
    return case(z, {"age": years})


def small_group(rng) -> dict:
    s = few(rng, 8, 160)
    return case(rng.normal(size=(160, 2)) + 4 * s[:, None], s)


LEAKS = {
    "Z = (a == b), 2,000 rows": parity,
    "Z = [z, z + 0.003 s], 2,000 rows": thin,
    "a shift of 2 sd beside a cell of 1e20, 2,000 rows": lambda r: shifted(r, 2, 1e20),
    "a shift of 0.3 sd, 2,000 rows": lambda r: shifted(r, 0.3),
    "a shift of 0.15 sd, 2,000 rows": lambda r: shifted(r, 0.15),
    "S shown on 3% of 2,000 rows": lambda r: confined(r, 0.03),
    "S shown on 1.5% of 2,000 rows": lambda r: confined(r, 0.015),
    "S is a column's sign on a flagged 5% of 2,000 rows": corner,
    "one site of 20 shifted by 1.5 sd, 2,000 rows": one_site,
    "age in years, correlated 0.3, 1,000 rows": age,
    "a group of 8 in 160 rows, shifted by 4 sd": small_group,
    "200 people's visits, shifted by 1 sd, with groups=": lambda r: visits(r, 200, 1),
    "500 distinct rows with copies, shifted by 1 sd": lambda r: copies(r, 500, 1),
    "30 branches with mixed S, shifted by 1 sd, with groups=": lambda r: branches(r, 1),
    "a zigzag of 0.6 sd in every 5 years of age, 4,000 rows": lambda r: teeth(r, 0.3),
}


def alarms(kinds: dict, audits: int, stream: int) -> list[dict]:
    """How many audits of each kind of data report a leak. Each audit has new data."""
    results = []
    for number, (name, make) in enumerate(kinds.items()):
        cases = (make(np.random.default_rng([stream, number, k])) for k in range(audits))
        found = sum(sa.audit(**c, seed=k, progress=False).leaks for k, c in enumerate(cases))
        results.append({"data": name, "audits": audits, "leaks": found})
        print(f"{name}: {found} of {audits}", file=sys.stderr, flush=True)
    return results


def cost(quick: bool) -> list[dict]:
    train, test = [data.census_like(600, k) for k in (0, 1)] if quick else data.splits("adult")
    encoded = sa.fit(*train, kernel="linear").transform(test[0])
    results, race = [], test[0][:, 66:71].argmax(axis=1)
    for name, (Z, S) in {
        "a linear encoder's Z, sex": (encoded, test[2]),
        "all 123 columns of X, sex": (test[0], test[2]),
        "a linear encoder's Z, sex and race": (encoded, np.column_stack([test[2], race])),
    }.items():
        start = time.perf_counter()
        sa.audit(Z, test[1], S, progress=False)
        results.append(
            {"data": name, "rows": len(Z), "seconds": round(time.perf_counter() - start, 1)}
        )
    return results


def main() -> None:
    parser = command_line(__doc__, "one audit of each kind, and a small generated table")
    parts = ["alarms", "leaks", "cost"]
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    args, too_many = parser.parse_args(), []
    for part in args.part:
        if part == "alarms":
            results = alarms(NULLS, 1 if args.quick else 200, 0)
            for row in results:
                test = binomtest(row["leaks"], row["audits"], 0.01, alternative="greater")
                row["p, for a rate above 1%"] = round(test.pvalue, 3)
                too_many += [row["data"]] * bool(test.pvalue < 0.05 / len(results))
        elif part == "leaks":
            results = alarms(LEAKS, 1 if args.quick else 20, 1)
        else:
            results = cost(args.quick)
        write_csv(args.out / f"audit-{part}.csv", results)
        print(markdown(list(results[0]), [list(row.values()) for row in results]), end="\n\n")
    if too_many:
        raise SystemExit(f"False alarms are significantly above 1% on: {'; '.join(too_many)}.")


if __name__ == "__main__":
    main()
