"""The arguments of `audit`, read and checked."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from spectral_arl_backends import Host, to_host

from .._core.advice import python_only, setting
from .._core.errors import InvalidTypeError, InvalidValueError, warn
from .._core.precision import EXACT_INTEGERS
from .._data.classes import FEW_CLASSES, is_whole
from .._data.labels import Classes, Labels
from .._data.layout import Layout
from .._data.rows import Rows
from .._data.values import host_array, listing
from .._data.whole_numbers import too_many_for_classes
from .._input.alignment import check_aligned
from .._input.datasets import read_groups
from .._input.forms import frame_columns
from .._input.labels import read_labels
from .._input.matrices import known_to_numpy, read_rows
from .._tables.layout import Frame
from .._tables.notes import Notes
from .variables import Variable, two_values_as_classes, with_whole_classes

_LARGEST = 1e100  # of a label, so that its variance is still finite


@dataclass(frozen=True, eq=False)
class Sample:
    """All the rows of an audit. Any that were given as `test` come last, from `test_start` on.

    `columns` names the columns of Z if it was a table, and `precision` is the float type that it
    came in.

    `groups` numbers each row's person or other unit. `decisions` belong to the `decided` rows.
    `predicted` has the audited model's own prediction of each of its targets, on those rows.
    """

    Z: Host
    columns: list[str]
    precision: str
    target: list[Variable]
    sensitive: list[Variable]
    test_start: int | None
    groups: Host | None
    decisions: Variable | None
    labels: tuple[str, ...] | None  # the categories, if Z is one column of text
    is_moved: bool  # whether huge integers were moved toward 0
    predicted: tuple[Variable, ...] = ()

    @property
    def decided(self) -> Host:
        """The rows on which the user's decisions are measured. No model needs any of them."""
        return np.arange(self.test_start or 0, len(self.Z))


def read_sample(Z: Any, Y: Any, S: Any, test: Any, decisions: Any, groups: Any) -> Sample:
    """Read and check the arguments of `audit`, and join the rows of `test` to the others."""
    if test is not None and not (
        isinstance(test, tuple | list) and len(test) == 3 and (test[1] is None) == (Y is None)
    ):
        raise InvalidTypeError(
            "test must be a tuple (Z, Y, S), with Y None exactly if it is above."
        )
    origins: dict[Any, int] = {}
    parts = [_rows(Z, "Z", origins)]
    if test is not None:
        parts.append(_rows(test[0], "test Z", origins, parts[0].layout))
    counts = list(map(len, parts))
    target = [] if Y is None else _variables("Y", Y, test and test[1], counts)
    sensitive = _variables("S", S, test and test[2], counts)
    sensitive = [with_whole_classes(two_values_as_classes(s)) for s in sensitive]
    fields = parts[0].layout.fields or ()
    sample = Sample(
        is_moved=any(origins.values()),
        labels=getattr(fields[0], "categories", None) if len(fields) == 1 else None,
        Z=np.concatenate([rows.host(slice(0, len(rows))) for rows in parts], dtype="float64"),
        columns=parts[0].layout.names if parts[0].layout.fields else [],
        precision=min(rows.precision for rows in parts),
        target=target,
        sensitive=sensitive,
        test_start=None if test is None else counts[0],
        groups=_groups(groups, counts),
        decisions=None if decisions is None else _decisions(decisions, counts),
    )
    if test is None:
        check_aligned(Z=Z, Y=Y, S=S, decisions=decisions, groups=groups)
    else:
        first, second = (None, None) if groups is None else groups
        check_aligned(Z=Z, Y=Y, S=S, groups=first)
        check_aligned(Z=test[0], Y=test[1], S=test[2], decisions=decisions, groups=second)
    return sample


def _rows(Z: Any, name: str, origins: dict[Any, int], layout: Layout | None = None) -> Rows:
    """Read Z, with any integers that are too large for float64 moved toward 0.

    `origins` has what is subtracted from each column of integers. The training rows fill it in, and
    the test rows, which come with the training rows' `layout`, are moved by the same amounts.
    """
    Z = known_to_numpy(Z, name)
    if np.ndim(Z) == 1 and not any(column.length for column in frame_columns(Z) or ()):
        Z = to_host(Z)[:, None]
    rows = read_rows(Z, name, layout)
    rows.check_finite()
    if not any(origins.values()) and np.abs(rows.host(slice(0, len(rows)))).max() < EXACT_INTEGERS:
        return rows

    def moved(key: Any, values: Host) -> Host:
        """The column `key` less its origin, if it holds integers, and otherwise unchanged."""
        if not isinstance(values, np.ndarray) or not all(isinstance(v, Integral) for v in values):
            return values
        whole = list(map(int, values))
        middle = sorted(whole)[len(whole) // 2]
        # The median is taken only if that leaves more values apart.
        best = max((0, middle), key=lambda origin: len({float(v - origin) for v in whole}))
        origin = origins.setdefault(key, 0 if layout else best)
        exact = [value - origin for value in whole]
        if len(set(map(float, exact))) < len(set(exact)):
            warn(
                f"{name} has integers so far apart that float64 loses their last digits, which the"
                " audit therefore cannot see. Audit those apart, as a column of remainders."
            )
        return np.array(exact, "float64")

    if columns := frame_columns(Z):
        columns = [
            c if c.categorical else replace(c, values=moved(c.key, c.values)) for c in columns
        ]
        return read_rows(Frame(columns, notes=Notes()), name, layout)
    values = Z.toarray() if rows.is_sparse else host_array(Z, name)
    return read_rows(
        np.column_stack([moved(*column) for column in enumerate(values.T)]), name, layout
    )


def _variables(name: str, given: Any, test: Any, counts: list[int]) -> list[Variable]:
    """The attributes of Y or S, as `name` says, on the `given` rows and then the `test` rows.

    `counts` has the number of rows in each of those parts.
    """
    parts = [read_labels(given, name, counts[0], rows_name="Z")]
    for attribute in parts[0].attributes:
        if name == "Y" or not attribute.is_ambiguous:  # in S, both readings are tried instead
            attribute.check(counts[0], sensitive=name == "S")
    if len(counts) > 1:
        parts.append(read_labels(test, f"test {name}", counts[1], parts[0].attributes, "test Z"))
    found = [_variable(parts, j) for j in range(len(parts[0].attributes))]
    varying = [variable for variable in found if np.ptp(variable.values)]
    if not varying:
        raise InvalidValueError(
            f"{name} is constant, so it cannot be audited. Give rows on which it varies."
        )
    return found if name == "S" else varying  # a constant S is skipped with a note


def _variable(parts: list[Labels], j: int) -> Variable:
    """Attribute j on the rows of all the `parts`, with their classes merged."""
    first, last = parts[0].attributes[j], parts[-1].attributes[j]
    name = first.key or first.label
    if first.classes is None or last.classes is None:
        values = np.concatenate([part.columns[j] for part in parts], dtype="float64")
        if (largest := np.abs(values).max()) > _LARGEST:
            raise InvalidValueError(
                f"{first.label} holds a number of size {largest:.3g}, too large to take variances"
                " of. If it is a code for a missing value, drop such rows. Otherwise rescale it."
            )
        return Variable(first, values)
    classes = np.asarray(first.merge(last).classes)
    positions = (np.searchsorted(classes, np.asarray(p.attributes[j].classes)) for p in parts)
    codes = np.concatenate([own[p.columns[j]] for own, p in zip(positions, parts, strict=True)])
    if first.is_ambiguous and too_many_for_classes(len(first.classes), len(parts[0].columns[j])):
        return Variable.named(name, None, classes[codes].astype("float64"))
    shared = len(np.intersect1d(first.classes, last.classes))
    if shared < min(2, len(last.classes), len(first.classes)):
        raise InvalidValueError(
            f"{name} has the classes {first.classes[:5].tolist()} to train on, but"
            f" {last.classes[:5].tolist()} to score on. Spell them the same way."
        )
    return Variable(replace(first, classes=classes), codes)


def _groups(groups: Any, counts: list[int]) -> Host | None:
    """Each row's unit as a number, or None. No unit may have both training and test rows."""
    if groups is None or len(counts) == 1:
        return read_groups(groups, counts[0], "Z")
    if not (isinstance(groups, tuple | list) and len(groups) == 2):
        raise InvalidTypeError(
            "With test=, groups must be a pair: groups=(those of Z, those of test Z). Each names"
            " the person, or other unit, of every row."
        )
    sides = list(zip(groups, counts, ("Z", "test Z"), strict=True))
    first, second = (read_groups(*side) for side in sides)
    if first is None or second is None:
        raise InvalidTypeError(
            "With test=, groups needs both of its parts; got None for one. Give both."
        )
    names = [read_labels(Classes(g), "groups", n).attributes[0].classes for g, n, _ in sides]
    if shared := sorted(set(np.asarray(names[0]).tolist()) & set(np.asarray(names[1]).tolist())):
        raise InvalidValueError(
            f"The groups {listing(shared)} have rows in both Z and test Z, so an adversary would"
            " recognise them. Put each group on one side, or leave out test= to have that done."
        )
    return np.concatenate([first, second + first.max() + 1])


def _decisions(decisions: Any, counts: list[int]) -> Variable:
    """The user's decisions as one variable of classes. Values that look like scores are refused."""
    rows_name = "Z" if len(counts) == 1 else "test Z, whose decisions are the ones measured,"
    labels = read_labels(Classes(decisions), "decisions", counts[-1], rows_name=rows_name)
    if len(labels.columns) > 1:
        raise InvalidValueError(
            f"decisions must be one column; got {len(labels.columns)}. Audit each in turn."
        )
    classes = np.asarray(labels.attributes[0].classes)
    fractions = classes.dtype.kind == "f" and not is_whole(classes)
    if fractions or len(classes) > max(FEW_CLASSES, counts[-1] / 10):
        raise InvalidValueError(
            f"decisions holds {len(classes)} distinct values ({listing(classes, 3)}), like scores."
            " Give what was decided"
            + python_only(", such as decisions=scores > 0.5")
            + ", and pass the scores as "
            + setting("columns", python="Z")
            + "."
        )
    return Variable.named("decisions", classes, labels.columns[0].astype("int64"))
