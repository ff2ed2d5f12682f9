"""Classes that are made from other columns: the bins of a number, and combinations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spectral_arl_backends import Host

FEW_CLASSES = 20
"""Distinct values, up to which numbers may well be the codes of classes."""

ALWAYS_CLASSES = 5
"""Values, up to which classes cost little, and lose nothing that the number holds."""
_FEW_CATEGORIES = 50
_MOST_CATEGORIES = 1000


def like_an_identifier(distinct: int, rows: int) -> bool:
    """Whether a column of text has too many values to be categories."""
    return distinct > min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, rows / 2))


def is_whole(values: Host) -> bool:
    return values.dtype.kind in "biu" or bool(np.array_equal(values, np.round(values)))


def bin_edges(values: Host, count: int = 4) -> Host:
    """The upper edges of all but the last of `count` bins, at quantiles. Use `np.searchsorted`.

    Up to four distinct values each get a bin. So does one that fills a quantile at either end.
    """
    if len(distinct := few_values(values)) <= 4:
        return distinct[:-1].astype("float64")
    quantiles = np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="inverted_cdf")
    return np.unique(np.minimum(quantiles, values[values < values.max()].max())).astype("float64")


def _distinct_texts(numbers: Host) -> list[str]:
    """With as few digits, from four up, as tell different numbers apart."""
    count = len(np.unique(numbers))
    digits = next(d for d in range(4, 18) if len({f"{x:.{d}g}" for x in numbers}) == count)
    return [f"{x:.{digits}g}" for x in numbers]


def bin_names(edges: Host) -> Host:
    """Names that say where any new value belongs, as in "above 28, up to 37"."""
    above, up_to = ([f"{word} {e}" for e in _distinct_texts(edges)] for word in ("above", "up to"))
    pairs = zip(["", *above], [*up_to, ""], strict=True)
    return np.array([", ".join(filter(None, pair)) for pair in pairs])


def are_bin_names(names: Sequence[str]) -> bool:
    return names[0].startswith("up to ") and all(name.startswith("above ") for name in names[1:])


def quartiles(values: Host) -> tuple[Host, Host]:
    """The range of the `values` in each of their bins, as in "29 to 37", and each one's bin."""
    codes = np.searchsorted(bin_edges(values), values)
    parts = (values[codes == k] for k in range(codes.max() + 1))
    return range_names(np.array([(part.min(), part.max()) for part in parts])), codes


def range_names(ranges: Host) -> Host:
    """A name such as "28 to 37" for each row of lowest and highest values."""
    ends = _distinct_texts(ranges.ravel())
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return np.array([" to ".join(dict.fromkeys(pair)) for pair in pairs])


def cross(columns: Sequence[Host]) -> tuple[Host, Host]:
    """For columns of codes: a row that has each combination that occurs, and each row's number."""
    codes = np.zeros(len(columns[0]), "int64")
    for column in columns:
        joint = codes * (int(column.max(initial=0)) + 1) + column
        _, examples, codes = np.unique(joint, return_index=True, return_inverse=True)
    return examples, codes


def joined_name(parts: Iterable[Any]) -> str:
    """As in "f & white". A part that could be mistaken for several is quoted."""
    return " & ".join(repr(p) if "&" in p or p.startswith("'") else p for p in map(str, parts))


def crossed_classes(classes: Sequence[Host], columns: Sequence[Host]) -> tuple[Host, Host]:
    """The name of each combination of several attributes' `classes`, and each row's number."""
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
    """The distinct values, or enough of them to show that they are too many to be classes."""
    first = np.unique(values[:1000])  # which saves sorting a long column of measurements
    return np.asarray((first if len(first) > FEW_CLASSES else np.unique(values))[: FEW_CLASSES + 1])
