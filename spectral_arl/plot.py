"""Plots, with matplotlib. Each draws on `ax`, or on a new figure, and returns the Axes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_arl_backends import Host, to_host

from ._audit.findings import class_aucs
from ._audit.rates import FEWEST_IN_GROUP, largest_gap
from ._audit.variables import Variable
from ._cca.model import CCA
from ._core import checks
from ._core.errors import InvalidTypeError, InvalidValueError, require_extra
from ._core.precision import inverse_spread
from ._data.classes import quartiles
from ._data.dataset import Dataset
from ._data.rows import Rows
from ._encoders.encoder import Encoder
from ._encoders.frontier import Frontier, TradeOff
from ._input.datasets import read_held_out_set
from ._input.labels import read_labels
from ._input.matrices import read_rows
from ._theory.spectral import SCAN

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["correlations", "groups", "sites", "tradeoff", "weights"]

_MOST_GROUPS = 10  # that matplotlib's colours tell apart
_SCATTERED_ROWS = 3000
_BESIDE: dict[str, Any] = {"loc": "center left", "fontsize": "small", "frameon": False}
_SPREAD_ROWS = 20_000  # enough for a standard deviation that is only drawn


def _axes(ax: "Axes | None", size: tuple[float, float] = (6, 4)) -> "Axes":
    """The user's `ax`, or that of a new figure of this `size`, with no top or right spine."""
    if ax is None:
        require_extra("matplotlib", "plot", "Plotting")
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _require(name: str, value: Any, kind: type, source: str) -> None:
    """Refuse the argument `name` unless it is of this `kind`, which comes from `source`."""
    if not isinstance(value, kind):
        raise InvalidTypeError(
            f"{name} must be a sa.{kind.__name__}, from {source}; got {type(value).__name__}."
        )


def tradeoff(
    front: Frontier,
    *,
    X: Any = None,
    Y: Any = None,
    S: Any = None,
    metric: str = "mse",
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot what is kept of the target against what is hidden, as lam goes from 0 to 1.

    Parameters
    ----------
    front : Frontier
        The encoders to draw, from `frontier`.
    X, Y, S : optional
        Held-out rows, of shape (n, d), and their labels. Their curve is drawn beside that of the
        training rows.
    metric : {"mse", "accuracy", "auc"}
        "mse" draws the target's error against the adversary's, with their bounds. The others need
        X, Y and S, and one target of classes. They draw that score of each encoder's predictions,
        on those rows alone, against the parity gap of `predict`: the largest over the attributes
        of S, among groups of at least 20 rows. Encoders that predict one class for every row are
        left out, because a constant's gap says nothing of fairness.
    ax : matplotlib Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    _require("front", front, Frontier, "sa.frontier")
    if metric not in ("mse", "accuracy", "auc"):
        raise InvalidValueError(f'metric must be "mse", "accuracy" or "auc"; got {metric!r}.')
    if metric != "mse":
        return _against_parity(_parity_curve(front, (X, Y, S), metric), metric, ax)
    curves = {"training rows": front.curve()}
    if not (X is None and Y is None and S is None):
        curves["held-out rows"] = front.curve(X=X, Y=Y, S=S)
    ax = _axes(ax)
    left, right = front.bounds.adversary_mse
    low, high = front.bounds.target_mse
    ax.fill([left, right, right, left], [low, low, high, high], "0.93", label="training bounds")
    for label, curve in curves.items():
        ax.plot(curve.adversary_mse, curve.target_mse, "o-", markevery=25, ms=5, label=label)
    for k, offset, side in ((0, (2, -14), "left"), (50, (-6, 5), "right"), (100, (-6, 5), "right")):
        points = [(c.adversary_mse[k], c.target_mse[k]) for c in curves.values()]
        extreme = min if k == 0 else max  # so that the label is clear of both curves
        point = extreme(points, key=lambda point: point[1])
        ax.annotate(f"lam = {k / 100:g}", point, offset, textcoords="offset points", ha=side)
    ax.set(
        xlabel="adversary's error (higher hides more)", ylabel="target's error (lower keeps more)"
    )
    ax.margins(0.07, 0.1)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _parity_curve(front: Frontier, rows: tuple[Any, Any, Any], metric: str) -> Host:
    """A row of (lam, parity gap, score) for each encoder whose predictions vary."""
    if missing := [name for name, value in zip("XYS", rows, strict=True) if value is None]:
        raise InvalidValueError(
            f'metric="{metric}" needs rows: give X, Y and S; got no {" or ".join(missing)}.'
        )
    target, *others = front._schema.target
    if others or target.classes is None:
        raise InvalidValueError(
            f'metric="{metric}" needs a frontier with one target of classes. Use metric="mse".'
        )
    data, _ = read_held_out_set(*rows, None, front._projection.layout, front._schema)
    fitted = {label: k for k, label in enumerate(target.classes.tolist())}
    given = np.asarray(data.target.attributes[0].classes).tolist()
    actual = np.array([fitted.get(label, -1) for label in given])[data.target.columns[0]]
    pairs = zip(data.sensitive.attributes, data.sensitive.columns, strict=True)
    attributes = [Variable.named(a.label, a.classes, values).coarse().values for a, values in pairs]
    # Every encoder's Z is a linear map of these outputs, so the kernel is evaluated only once.
    outputs = front._projection.on_host(rows[0])
    spectrum = front._spectrum
    points = []
    for lam in SCAN.tolist():
        G = spectrum.train.whitened(spectrum.at(lam).G)
        encoder = front._encoder(TradeOff("lam", lam, None), spectrum.train)
        scores = encoder._scores(outputs @ G)
        chosen = scores.argmax(axis=1)
        if np.ptp(chosen):
            kept = np.mean(chosen == actual) if metric == "accuracy" else _auc(scores, actual)
            points.append((lam, _parity_gap(chosen, attributes), kept))
    if not points:
        raise InvalidValueError(
            "Every encoder predicts one class for all of these rows, and a constant's gap says"
            ' nothing of fairness. Use metric="mse", or audit a threshold of your own with'
            " sa.audit(..., decisions=...)."
        )
    return np.array(points)


def _auc(scores: Host, actual: Host) -> float:
    """The mean AUC, as the audit takes it. A class that the fit never saw is -1."""
    known = actual >= 0
    return class_aucs(scores[known], actual[known], np.arange(known.sum()))[0].value


def _parity_gap(chosen: Host, attributes: list[Host]) -> float:
    """The largest parity gap of the `chosen` classes, over the groups of all the `attributes`."""
    indicators = chosen[:, None] == np.unique(chosen)
    rows = np.arange(len(chosen))
    gaps = [largest_gap(indicators, codes.astype("int64"), rows) for codes in attributes]
    if all(gap is None for gap in gaps):
        raise InvalidValueError(
            f"A parity gap needs two groups of S with {FEWEST_IN_GROUP} rows each. Give more rows."
        )
    return max(gap for gap in gaps if gap is not None)


def _against_parity(points: Host, metric: str, ax: "Axes | None") -> "Axes":
    """Draw the `points` of `_parity_curve`, with lam marked at both ends."""
    ax = _axes(ax)
    ax.plot(points[:, 1], points[:, 2], "o-", ms=3)
    for (lam, *point), offset, side in (
        (points[0], (0, -16), "center"),
        (points[-1], (6, -12), "left"),
    ):
        ax.annotate(f"lam = {lam:g}", tuple(point), offset, textcoords="offset points", ha=side)
    ax.margins(0.07, 0.12)
    ax.set(
        xlabel="parity gap (lower is more even)",
        ylabel=f"{'AUC' if metric == 'auc' else metric} for the target",
        xlim=(0, None),
    )
    return ax


def groups(
    Z: Any, S: Any, *, before: Any = None, component: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot the distribution of one column of Z in each group of S, or in each of its quartiles.

    Equal means defeat a linear adversary. Only equal shapes defeat them all.

    Parameters
    ----------
    Z : shape (n,) or (n, r)
        The representation to draw.
    S : shape (n,)
        One attribute, with at most 10 classes.
    before : shape (n,) or (n, r), optional
        Another representation of the same rows, such as that at lam = 0, to draw above Z.
    component : int
        The column to draw.
    ax : matplotlib Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    panels = {"": Z} if before is None else {"after": Z, "before": before}
    columns = {name: _column(values, component) for name, values in panels.items()}
    if len({len(column) for column in columns.values()}) > 1:
        raise InvalidValueError("Z and before must have the same rows.")
    names, codes = _groups(S, len(next(iter(columns.values()))))
    low, high = np.quantile(np.concatenate(list(columns.values())), [0.001, 0.999])
    edges = np.linspace(low, high, 41)
    ax = _axes(ax)
    for base, column in enumerate(columns.values()):
        shares = [np.histogram(column[codes == g], edges)[0] / np.sum(codes == g) for g in names]
        for colour, (g, share) in enumerate(zip(names, shares, strict=True)):
            top = base + 0.85 * share / np.max(shares)
            style = f"C{colour}"
            ax.stairs(top, edges, baseline=base, fill=True, alpha=0.25, color=style)
            ax.stairs(top, edges, baseline=base, label=None if base else names[g], color=style)
            ax.plot(column[codes == g].mean(), base - 0.03, "^", color=style)
    ax.set_yticks(np.arange(len(columns)) + 0.4, list(columns))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set_xlabel(f"Z[:, {component}]  (triangles mark the means)")
    ax.legend(loc="upper right", frameon=False)
    return ax


def _column(Z: Any, component: int) -> Host:
    """The column `component` of a vector or a matrix, as NumPy floats."""
    values = to_host(Z).astype(float)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or checks.integer("component", component, 0) >= values.shape[1]:
        raise InvalidValueError(
            f"component={component} is not a column of Z, of shape {values.shape}."
        )
    return values[:, component]


def _groups(
    S: Any, rows: int, name: str = "S", most: int | None = _MOST_GROUPS
) -> tuple[dict[int, str], Host]:
    """The name of each group of one attribute, by its code, and each row's code.

    A number is cut at its quartiles. More than `most` classes are refused.
    """
    labels = read_labels(S, name, rows, rows_name="Z")
    attribute, *others = labels.attributes
    values = labels.columns[0]
    if others or (most and attribute.width > most):
        limit = f", with at most {most} classes," if most else ""
        raise InvalidValueError(
            f"{name} must be one attribute{limit} to plot. For the quartiles of a number, pass"
            f" sa.Numeric({name})."
        )
    if attribute.classes is not None:
        return dict(enumerate(map(str, attribute.classes))), values
    names, codes = quartiles(values.astype("float64"))
    return dict(enumerate(names.tolist())), codes


def sites(
    Z: Any, Y: Any = None, S: Any = None, *, before: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the rows on their first two principal components, coloured by site and by class.

    Once a site is removed, the sites' colours should mix, and the classes' stay apart. Two
    components can hide much, so also run `spectral_arl.audit`. At most 3,000 rows are drawn.

    Parameters
    ----------
    Z : shape (n, r)
        With at least two columns. Standardise them first if their units differ.
    Y, S : shape (n,)
        The class and the site. A number is shown as its quartiles. Up to 20 classes get a legend.
        Without classes, call ``sites(Z, S=site)``. A single label is always taken as the site.
    before : shape (n, d), optional
        The same rows before erasure, to draw above Z, on components of their own.
    ax : matplotlib Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if S is None:
        Y, S = None, Y
    if S is None:
        raise InvalidTypeError("sites needs the site of each row. Pass it as S.")
    panels = [read_rows(Z, "Z")]
    if before is not None:
        panels.append(read_rows(before, "before"))
    if len(panels[0]) != len(panels[-1]):
        raise InvalidValueError("Z and before must have the same rows.")
    at = Dataset(panels[0]).draw(_SCATTERED_ROWS, 0)  # in random order, so that no site is on top
    clouds = [_two_components(rows, at) for rows in panels]
    sides = {"site": _groups(S, len(panels[0]), "S", None)}
    if Y is not None:
        sides["class"] = _groups(Y, len(panels[0]), "Y", None)
    ax = _axes(ax, (4 * len(sides), 3 * len(clouds) + 0.4))
    from matplotlib import colormaps
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    for column, (title, (names, codes)) in enumerate(sides.items()):
        palette = colormaps["tab10" if len(names) <= _MOST_GROUPS else "tab20"]
        has_legend = len(names) <= palette.N
        if not has_legend:  # so many classes may be ages, so keep their order
            palette = colormaps["turbo"].resampled(len(names))
        for row, cloud in enumerate(clouds):
            x, y = (cloud + np.array([1.5 * column, row])).T
            ax.scatter(x, y, 5, palette(codes[at]), linewidths=0)
        if has_legend:
            dots = [Line2D([], [], ls="", marker="o", ms=4, color=palette(g)) for g in names]
            key = Legend(ax, dots, list(names.values()), title=title, **_BESIDE)
            key.set_bbox_to_anchor((1.5 * column + 0.47, (len(clouds) - 1) / 2), ax.transData)
            ax.add_artist(key)
    ax.set_xticks(1.5 * np.arange(len(sides)), [f"by {title}" for title in sides])
    ax.set_yticks(range(len(clouds)), ["after", "before"] if len(clouds) > 1 else [""])
    ax.set(xlim=(-0.5, 1.5 * len(sides) - 0.5), ylim=(-0.5, len(clouds) - 0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[["left", "bottom"]].set_visible(False)
    return ax


def _two_components(rows: Rows, at: Host) -> Host:
    """The first two principal components of the rows `at`, scaled to lie from -0.45 to 0.45.

    Outliers are put at the ends.
    """
    from sklearn.utils.extmath import randomized_svd

    if min(len(rows), rows.width) < 2:
        raise InvalidValueError(
            f"{rows.name} needs two rows and two columns to plot; got {(len(rows), rows.width)}."
            " For one column, use sa.plot.groups."
        )
    rows.check_finite()
    values = rows.host(at).astype("float64")
    scores = randomized_svd(values - values.mean(axis=0), 2, random_state=0)[0]
    low, high = np.quantile(scores, [0.001, 0.999], axis=0)
    scores = np.clip(scores, low, high) - (low + high) / 2
    return np.asarray(0.9 * scores * inverse_spread((high - low) ** 2))


def weights(
    encoder: Encoder, *, X: Any = None, component: int = 0, top: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """Plot the largest weights of a linear encoder, each per unit of its own column.

    Parameters
    ----------
    encoder : Encoder
        An encoder with a linear kernel.
    X : shape (n, d), optional
        With these rows, each weight is per standard deviation, so that columns can be compared.
    component : int
        The column of Z.
    top : int
        How many weights to draw.
    ax : matplotlib Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    _require("encoder", encoder, Encoder, "sa.fit or an estimator's encoder_")
    if encoder.kernel != "linear":
        raise InvalidValueError(
            'Only an encoder with kernel="linear" has a weight for each feature.'
        )
    values = _column(encoder.weights, component)
    if X is not None:
        rows = read_rows(X, layout=encoder._projection.layout)
        rows.check_finite()
        values = values * rows.host(np.sort(Dataset(rows).draw(_SPREAD_ROWS, 0))).std(axis=0)
    order = np.argsort(np.abs(values))[-checks.integer("top", top) :]
    ax = _axes(ax)
    colours = np.where(values[order] > 0, "C0", "C1").tolist()
    ax.barh(range(len(order)), values[order], color=colours)
    ax.set_yticks(range(len(order)), [encoder.feature_names[j] for j in order], fontsize="small")
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_xlabel(
        f"weight in Z[:, {component}], per {'unit' if X is None else 'standard deviation'}"
    )
    return ax


def correlations(model: CCA, *, X: Any = None, Y: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Plot the correlation of each canonical pair on the training rows.

    Parameters
    ----------
    model : CCA
        The fitted model, from `cca`.
    X, Y : shapes (n, d_x) and (n, d_y), optional
        Held-out rows, whose correlations are drawn too.
    ax : matplotlib Axes, optional
        By default, a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    _require("model", model, CCA, "sa.cca or an estimator's cca_")
    series = {"training rows": model.correlations}
    if not (X is None and Y is None):
        pairs = zip(*(to_host(Z).T for Z in model.transform(X, Y)), strict=True)
        series["held-out rows"] = np.array([np.corrcoef(a, b)[0, 1] for a, b in pairs])
    ax = _axes(ax)
    from matplotlib.ticker import MaxNLocator

    for label, values in series.items():
        ax.plot(np.arange(1, len(values) + 1), values, "o-", ms=4, label=label)
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="pair", ylabel="canonical correlation", ylim=(None, 1.02))
    ax.legend(frameon=False)
    return ax
