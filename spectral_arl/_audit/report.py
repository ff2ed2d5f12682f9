"""The result of an audit."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One model's score for one attribute, on held-out rows, with its 95% interval.

    Attributes
    ----------
    metric : str
        For S, "auc" (classes; the mean of each against the rest) or "correlation" (numbers). For
        Y, "accuracy" or "r2".
    chance : float
        The score of a model that ignores Z.
    significant : bool
        Whether it beats chance, allowing for the number of models and classes that were tried. On
        rows given as `test`, a score that is as far below chance counts too.
    accuracy : float or None
        For classes, the share that is predicted correctly.
    most_exposed : tuple of (class, AUC) or None
        For more than two classes of S, the one that is most clearly recovered.
    """

    attribute: str
    model: str
    metric: str
    score: float
    low: float
    high: float
    chance: float
    significant: bool
    accuracy: float | None = None
    most_exposed: tuple[Any, float] | None = None


@dataclass(frozen=True)
class Gaps:
    """How far the linear model's predictions of `target` differ between groups of `attribute`.

    A numeric attribute is split at its quartiles. For a numeric target, `parity` is in standard
    deviations of the target, and `equalized_odds` is None.

    Attributes
    ----------
    parity : float
        The largest difference in the rate at which a class is predicted.
    equalized_odds : float or None
        The same, among the rows of each true class: the larger of the error-rate gaps.
    """

    target: str
    attribute: str
    parity: float
    equalized_odds: float | None


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found. Printing it gives a table and the verdict.

    Attributes
    ----------
    adversaries, utility : tuple of Finding
        Each model's recovery of each attribute of S, and of Y. A number in S is also tried as
        classes, under the name "<name> (quartile)".
    gaps : tuple of Gaps
    train_rows, test_rows : int
    """

    adversaries: tuple[Finding, ...]
    utility: tuple[Finding, ...]
    gaps: tuple[Gaps, ...]
    train_rows: int
    test_rows: int

    @property
    def leaks(self) -> bool:
        """Whether any adversary beat chance. False is evidence, not proof, that S is hidden."""
        return any(finding.significant for finding in self.adversaries)

    @property
    def verdict(self) -> str:
        """One line."""
        if not self.leaks:
            top = max(self.adversaries, key=lambda f: _share(f.high, f))
            return (
                f"No leak found on {self.test_rows:,} held-out rows: no adversary beat chance."
                f" That leaves room for {top.metric} up to {top.high:.3f}, and for other"
                " adversaries."
            )
        found = [finding for finding in self.adversaries if finding.significant]
        top = max(found, key=lambda f: abs(_share(f.score, f)))
        others = sorted({f.attribute for f in found} - {top.attribute})
        verdict = (
            f"{top.attribute} leaks: the {top.model} adversary reaches {top.metric}"
            f" {top.score:.3f} ({top.low:.3f} to {top.high:.3f}; chance {top.chance:g})"
        )
        if top.most_exposed:
            verdict += f", and {top.most_exposed[1]:.3f} for class {top.most_exposed[0]!r}"
        if top.high < top.chance:
            verdict += ", so the test rows' Z or S seems to be coded the other way round"
        return verdict + (f". So does {', '.join(others)}." if others else ".")

    def to_dict(self) -> dict[str, Any]:
        """The whole report as plain values.

        Returns
        -------
        dict
            With `verdict`, `leaks` and the attributes, in a form that `json.dumps` accepts.
        """
        tables = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return {"verdict": self.verdict, "leaks": self.leaks, **tables}

    def __repr__(self) -> str:
        rows = [("", "attribute", "model", "metric", "score", "95% interval", "chance", "")]
        for role, findings in (("hide", self.adversaries), ("keep", self.utility)):
            rows += [_row(role, finding) for finding in findings]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"Audit: trained on {self.train_rows:,} rows, scored on {self.test_rows:,} others"]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for gap in self.gaps:
            odds = gap.equalized_odds
            lines.append(
                f"Predicted {gap.target} by {gap.attribute}: parity gap {gap.parity:.3f}"
                + ("" if odds is None else f", equalized-odds gap {odds:.3f}")
            )
        return "\n".join([*lines, self.verdict])


def _share(score: float, finding: Finding) -> float:
    return (score - finding.chance) / (1 - finding.chance)


def _row(role: str, f: Finding) -> Any:
    interval, mark = f"{f.low:.3f} to {f.high:.3f}", "leaks" * (f.significant and role == "hide")
    return role, f.attribute, f.model, f.metric, f"{f.score:.3f}", interval, f"{f.chance:.3f}", mark
