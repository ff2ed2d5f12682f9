"""Classes that are made from other columns: the bins of a number, and combinations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spectral_arl_backends import Host

FEW_CLASSES = 20
"""The number of distinct values up to which numbers may well be the codes of classes."""

ALWAYS_CLASSES = 5
"""The number of values up to which classes cost little, and lose nothing that a number holds."""

_FEW_CATEGORIES = 50
_MOST_CATEGORIES = 1000


def like_an_identifier(distinct: int, rows: int) -> bool:
    """Whether a column of text has too many values to be categories."""
    return distinct > min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, rows / 2))


def is_whole(values: Host) -> bool:
    """Whether all the values are whole numbers, whatever their type."""
    return values.dtype.kind in "biu" or bool(np.array_equal(values, np.round(values)))


def bin_edges(values: Host, count: int = 4) -> Host:
    """Return the upper edges of all but the last of `count` bins, at quantiles of `values`.

    `np.searchsorted` then gives each value's bin. Up to four distinct values each get a bin of
    their own. So does a value that fills a quantile at either end.
    """
    if len(distinct := few_values(values)) <= 4:
        return distinct[:-1].astype("float64")
    quantiles = np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="inverted_cdf")
    return np.unique(np.minimum(quantiles, values[values < values.max()].max())).astype("float64")


def _distinct_texts(numbers: Host) -> list[str]:
    """Write the numbers with as few digits, from four up, as tell different ones apart."""
    count = len(np.unique(numbers))
    digits = next(d for d in range(4, 18) if len({f"{x:.{d}g}" for x in numbers}) == count)
    return [f"{x:.{digits}g}" for x in numbers]


def bin_names(edges: Host) -> Host:
    """Name the bins between `edges` so that any new value has a place: "above 28, up to 37"."""
    texts = _distinct_texts(edges)
    above = ["", *(f"above {text}" for text in texts)]
    up_to = [*(f"up to {text}" for text in texts), ""]
    return np.array([", ".join(filter(None, pair)) for pair in zip(above, up_to, strict=True)])


def are_bin_names(names: Sequence[str]) -> bool:
    """Whether these names of classes are such as `bin_names` makes."""
    return names[0].startswith("up to ") and all(name.startswith("above ") for name in names[1:])


def quartiles(values: Host) -> tuple[Host, Host]:
    """Cut `values` at the quartiles. Return each bin's range ("29 to 37"), and each value's bin."""
    codes = np.searchsorted(bin_edges(values), values)
    parts = (values[codes == k] for k in range(codes.max() + 1))
    return range_names(np.array([(part.min(), part.max()) for part in parts])), codes


def range_names(ranges: Host) -> Host:
    """Return a name such as "28 to 37" for each row of lowest and highest values."""
    ends = _distinct_texts(ranges.ravel())
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return np.array([" to ".join(dict.fromkeys(pair)) for pair in pairs])


def cross(columns: Sequence[Host]) -> tuple[Host, Host]:
    """Number the combinations of several columns of class codes.

    Returns the position of one row with each combination that occurs, and each row's combination.
    """
    codes = np.zeros(len(columns[0]), "int64")
    for column in columns:
        joint = codes * (int(column.max(initial=0)) + 1) + column
        _, examples, codes = np.unique(joint, return_index=True, return_inverse=True)
    return examples, codes


def joined_name(parts: Iterable[Any]) -> str:
    """Join the names of classes, as in "f & white". One that could pass for several is quoted."""
    return " & ".join(repr(p) if "&" in p or p.startswith("'") else p for p in map(str, parts))


def crossed_classes(classes: Sequence[Host], columns: Sequence[Host]) -> tuple[Host, Host]:
    """Name each combination of several attributes' `classes`, and return each row's combination."""
    examples, codes = cross(columns)
    texts = [
        (own.astype("int64") if own.dtype.kind == "f" and is_whole(own) else own).astype(str)
        for own in classes
    ]
    cells = zip(
        *(own[column[examples]].tolist() for own, column in zip(texts, columns, strict=True)),
        strict=True,
    )
    return np.array(list(map(joined_name, cells))), codes


def few_values(values: Host) -> Host:
    """Return the distinct values, or enough of them to show that they are too many for classes."""
    first = np.unique(values[:1000])  # which saves sorting a long column of measurements
    return np.asarray((first if len(first) > FEW_CLASSES else np.unique(values))[: FEW_CLASSES + 1])
