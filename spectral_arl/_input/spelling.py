"""When two labels that are written differently mean the same."""

import unicodedata
from collections.abc import Iterable

_TRUTHS = {"false": 0.0, "true": 1.0}


def spelling_key(text: str) -> str:
    """What is left of a label without its case, spacing, Unicode form and final full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def as_number(text: str) -> float | None:
    """The value of a label such as "1", "1.0" or "True"."""
    try:
        return float(_TRUTHS.get(text.lower(), text))
    except ValueError:
        return None


def same_numbers(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For those of `labels` whose value is that of exactly one `known` label, that label."""
    by_value: dict[float | None, list[str]] = {}
    for label in known:
        by_value.setdefault(as_number(label), []).append(label)
    by_value.pop(None, None)
    matches = {label: by_value.get(as_number(label), []) for label in labels}
    return {label: found[0] for label, found in matches.items() if len(found) == 1}
