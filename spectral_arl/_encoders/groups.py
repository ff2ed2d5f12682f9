"""The groups that a balance evens out: classes, smooth pieces of a number, and combinations."""

from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import whitener
from .._data.classes import ALWAYS_CLASSES, bin_edges, cross, few_values
from .._data.criteria import Criterion, condition_on_target
from .._data.dataset import Dataset
from .._data.labels import Attribute, Labels
from .._data.split import renumbered

_TINY_ROWS, _TINY_SHARE = 40, 0.05  # a tiny group has under both, the second of the largest group
_SPANS = 2, 14  # of a number's spline, which grow with the root of the rows
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread over [0, 1) more evenly than any others
_MOST_CROSSINGS, _MOST_CELLS, _MOST_COMBINATIONS = 100, 1000, 12
_FALSE_ALARMS = 0.01
_NOTICEABLE = 0.05  # standard deviations of the score, by which a combination is out of line

COMBINATION = Attribute("a combination of the attributes", classes=np.arange(2))
"""Whether a row is in one combination of groups. Such attributes follow those of the user."""


def with_groups(data: Dataset, criterion: Criterion) -> Dataset:
    """Replace each attribute of S in `data` by the classes that are to be balanced.

    A number is cut into smooth pieces, and tiny groups are merged into the largest.
    """
    attributes, columns = list(data.sensitive.attributes), list(data.sensitive.columns)
    for j, attribute in enumerate(attributes):
        if attribute.classes is None:
            columns[j] = renumbered(_pieces(columns[j], j))
            pieces = np.arange(columns[j].max() + 1)
            attributes[j] = Attribute(attribute.label, attribute.key, pieces)
    if any(attribute.classes is None for attribute in data.sensitive.attributes):
        data = _with_sensitive(data, Labels(tuple(attributes), tuple(columns)), criterion)
    return without_tiny_groups(data, criterion)


def _pieces(values: Host, position: int) -> Host:
    """Each row's piece of a number, drawn with the weights of a quadratic spline of its rank.

    A piece's probability is then a smooth function of the number, and so is whatever balances the
    pieces. Bins would make the score jump at their edges. The draws are spread evenly along the
    sorted rows, in another sequence for each `position` in S.
    """
    if len(few_values(values)) <= ALWAYS_CLASSES:
        return values
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    spans = int(np.clip(len(values) ** 0.5 / 9, *_SPANS))
    span, x = np.divmod((np.cumsum(counts) - counts / 2)[kinds] * spans / len(values), 1)
    draws = np.empty(len(values))
    draws[np.argsort(kinds, kind="stable")] = np.arange(len(values)) * _GOLDEN * (1 + position) % 1
    return np.asarray(span.astype("int64") + (draws > (1 - x) ** 2 / 2) + (draws > 1 - x**2 / 2))


def without_tiny_groups(data: Dataset, criterion: Criterion) -> Dataset:
    """Merge each tiny group of S in `data` into the largest group of its attribute.

    A few rows cannot show how to balance their group, and must not bend everyone's score.
    """
    columns = []
    for attribute, codes in zip(data.sensitive.attributes, data.sensitive.columns, strict=True):
        if attribute.classes is None:
            columns.append(codes)
            continue
        counts = np.bincount(codes)
        tiny = counts < min(_TINY_ROWS, _TINY_SHARE * counts.max())
        columns.append(np.where(tiny[codes], counts.argmax(), codes).astype(codes.dtype))
    if all(map(np.array_equal, columns, data.sensitive.columns)):
        return data
    S = Labels(data.sensitive.attributes, tuple(columns), data.sensitive.flat)
    if not any(map(S.varies, data.sensitive.rows_of_strata())):  # they are all there is to hide
        return data
    return _with_sensitive(data, S, criterion)


def tiny_groups(given: Labels, balanced: Labels) -> tuple[str, ...]:
    """The names of the `given` classes that are not among those to be `balanced`."""
    names = []
    for attribute, before, after in zip(
        given.attributes, given.columns, balanced.columns, strict=False
    ):
        if attribute.classes is not None:
            lost = attribute.classes[np.unique(before[before != after])]
            names += [f"{attribute.key or attribute.label} = {value}" for value in lost.tolist()]
    return tuple(names)


def with_combinations(data: Dataset, rows: Host, scores: Host, criterion: Criterion) -> Dataset:
    """Add to the S of `data` an attribute for each combination of groups that needs balancing.

    Those are the combinations whose `scores` for Y, on these `rows`, differ beyond chance from what
    their groups explain alone. With none, `data` itself is returned.
    """
    S = data.sensitive
    count = len(S.columns)
    sets: list[tuple[int, ...]] = [*islice(combinations(range(count), 2), _MOST_CROSSINGS)]
    if count > 2:
        sets.append(tuple(range(count)))
    if not sets or sum(attribute.width for attribute in S.attributes) > _MOST_CELLS:
        return data
    crossed = [cross([S.columns[j] for j in members])[1] for members in sets]
    worth = data.unit_count / len(data)
    chosen: dict[tuple[int, int], None] = {}  # a set that keeps its order
    for at in S.subset(rows).rows_of_strata():
        groups = [codes[rows[at]] for codes in S.columns]
        cells = [codes[rows[at]] for codes in crossed]
        chosen |= dict.fromkeys(_out_of_line(groups, cells, _score_terms(scores[at]), worth))
    added = [1 * (crossed[k] == cell) for k, cell in islice(chosen, _MOST_COMBINATIONS)]
    if not added:
        return data
    S = Labels((*S.attributes, *[COMBINATION] * len(added)), (*S.columns, *added))
    return _with_sensitive(data, S, criterion)


def _score_terms(scores: Host) -> Host:
    """The `scores`, whitened. If they have one dimension, indicators of its quintiles are added."""
    terms = scores - scores.mean(axis=0)
    if whitener(terms.T @ terms, 1e-9).shape[1] == 1:
        above = terms[:, -1:] > bin_edges(terms[:, -1], 5)
        terms = np.hstack([terms, above - above.mean(axis=0)])
    return np.asarray(terms @ whitener(terms.T @ terms / len(terms), 1e-9))


def _out_of_line(
    groups: list[Host], crossed: list[Host], terms: Host, worth: float
) -> list[tuple[int, int]]:
    """The combinations whose means of the `terms` the `groups` alone do not account for.

    `groups` has the rows' codes for each attribute, and `crossed` those for each crossing of
    attributes. A combination is returned as (position in `crossed`, code).

    This is forward selection by the chi-square. Each row is `worth` so many independent ones.
    """
    from scipy.sparse import csr_array, hstack
    from scipy.special import chdtri

    n, degrees = terms.shape
    sizes = [
        (size, k, c) for k, own in enumerate(crossed) for c, size in enumerate(np.bincount(own))
    ]
    cells = [(k, c) for size, k, c in sorted(sizes)[::-1][:_MOST_CELLS] if size >= _TINY_ROWS]
    if not (cells and degrees):
        return []
    known, tried = (
        [csr_array((np.ones(n), (np.arange(n), codes))) for codes in part]
        for part in (groups, crossed)
    )
    starts = np.cumsum([0, *(block.shape[1] for block in tried)])
    A = hstack(known, "csc")  # the indicators of the groups
    C = hstack(tried, "csc")[:, [starts[k] + c for k, c in cells]]  # and of the combinations
    white = whitener((A.T @ A).toarray(), 1e-10)
    explained = (C.T @ A) @ white
    gram = (C.T @ C).toarray() - explained @ explained.T
    sums = C.T @ terms - explained @ (white.T @ (A.T @ terms))
    limit = chdtri(degrees, _FALSE_ALARMS / len(cells)) / worth
    chosen = []
    for _ in range(_MOST_COMBINATIONS):
        rows_left = np.maximum(np.diagonal(gram), 1)
        squares = np.sum(sums**2, axis=1)
        is_noticeable = squares > (_NOTICEABLE * rows_left) ** 2
        chi = np.where(is_noticeable, squares / rows_left, 0)
        j = int(chi.argmax())
        if chi[j] <= limit:
            break
        chosen.append(cells[j])
        slopes = gram[:, j] / gram[j, j]
        sums = sums - np.outer(slopes, sums[j])
        gram = gram - np.outer(slopes, gram[j])
    return chosen


def _with_sensitive(data: Dataset, S: Labels, criterion: Criterion) -> Dataset:
    """A copy of `data` with this `S`, conditioned on Y as the `criterion` asks."""
    return replace(data, sensitive=condition_on_target(criterion, data.target, S, data.weights))
