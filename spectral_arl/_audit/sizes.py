"""How large a finding is, in a word. With enough rows even a trifle is beyond chance."""

from bisect import bisect_right
from collections.abc import Iterable

SIZES = ("slight", "moderate", "large")

# Each pair has the values from which a finding is moderate, and large.
LEAK = (0.1, 0.3)  # a correlation, or 2 AUC - 1, which is a rank correlation
RATE_GAP = (0.05, 0.1)
MEAN_GAP = (0.2, 0.5)  # in standard deviations


def size_of(value: float, scale: tuple[float, float]) -> str:
    """The word for `value` on one of the scales above."""
    return SIZES[bisect_right(scale, round(value, 9))]


def rank(size: str | None) -> int:
    """The place of a size in their order, in which no finding at all comes first."""
    return -1 if size is None else SIZES.index(size)


def largest(sizes: Iterable[str | None]) -> str | None:
    """The largest of some sizes, or None if there is no finding among them."""
    return max(sizes, key=rank, default=None)
