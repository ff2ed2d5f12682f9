"""The verdict of an audit: whether S leaks, and how much, in one line."""

from .._data.group_names import spelled_out
from .fine import fine_name
from .results import Finding, Results
from .sizes import SIZES, largest, rank


def verdict(results: Results) -> str:
    """The line that says which attributes leak and how much, or what room for a leak is left."""
    found = [finding for finding in results.adversaries if finding.significant]
    words = _leaks(found) if found else _no_leak(results)
    if known := [finding for finding in results.recognition if finding.significant]:
        top = max(known, key=lambda f: _share(f.score, f))
        words += (
            f" Apart from that, rows repeat: whoever has seen a row with its {top.attribute}"
            f" recognises its copies ({top.metric} {top.score:.3f}, a {top.size} effect)."
        )
    if results.on_training_rows:
        words += " The model was fitted on rows of this table."
    return words


def _share(score: float, finding: Finding) -> float:
    """How much of the way from chance to a perfect score this `score` is."""
    return (score - finding.chance) / (1 - finding.chance)


def _no_leak(results: Results) -> str:
    """The verdict where no adversary beat chance, with the largest leak that is still possible."""

    def room(f: Finding) -> float:  # a score below chance is bad luck, and no extra safety
        return min(1.0, f.high + max(0.0, f.chance - f.score))

    top = max(results.adversaries, key=lambda f: _share(room(f), f))
    limit = f"{top.metric} up to {room(top):.3f}"
    single = max(f.class_high or 0.0 for f in results.adversaries)
    if 2 * single - 1 > _share(room(top), top):
        limit += f" (auc {single:.3f} for a single class)"
    rows = "rows" if results.on_training_rows else "held-out rows"
    if results.test_groups:
        rows += f" from {results.test_groups:,} groups"
    if 2 * results.seen_rows > results.test_rows:
        rows += f", after {results.seen_rows:,} others were left out as copies"
    return (
        f"No leak found on {results.test_rows - results.seen_rows:,} {rows}: no adversary"
        f" beat chance. That leaves room for {limit}, and for other adversaries."
    )


def _is_fine(finding: Finding) -> bool:
    """Whether the finding is for the `fine_reading` of a number."""
    return any(finding.attribute == fine_name(source) for source in finding.derived_from)


def _sources(finding: Finding) -> set[str]:
    """The names of the user's attributes that the finding is about."""
    return set(finding.derived_from or (finding.attribute,))


def _strength(finding: Finding) -> tuple[int, float]:
    """The key by which leaks are ordered: their size, and then their score."""
    sign = -1 if finding.inverted else 1
    share = sign * _share(finding.score, finding)
    if finding.most_exposed:  # the best of many classes is flattered, so it counts half
        share = max(share, sign * _share(finding.most_exposed[1], finding) / 2)
    return rank(finding.size), share


def _is_news(finding: Finding, found: list[Finding]) -> bool:
    """Whether `finding` adds to the other leaks that were `found`.

    A combination leaks whenever a part of it does, and is news only if its leak is larger.
    """
    parts = (f.size for f in found if _sources(f) < set(finding.derived_from))
    return rank(finding.size) > rank(largest(parts))


def _leaks(found: list[Finding]) -> str:
    """The verdict on the significant findings: the largest leak, and then the others by size."""
    found = [f for f in found if _is_news(f, found)]
    # A number's narrow bins come last, if the number leaks when it is read in any other way.
    plainly = [_sources(f) for f in found if not _is_fine(f)]
    fine = [f for f in found if _is_fine(f) and _sources(f) in plainly]
    found = [f for f in found if f not in fine]
    top = max(found, key=_strength)
    sentences = [_largest_leak(top)]
    others = sorted({f.attribute for f in found} - {top.attribute})
    sizes = {name: largest(f.size for f in found if f.attribute == name) for name in others}
    for size in reversed(SIZES):
        if names := [name for name in others if sizes[name] == size]:
            sentences.append(f"So does {', '.join(names)}, with a {size} leak.")
    if plainer := [f for f in fine if _is_plainer(f, top)]:
        best = max(plainer, key=_strength)
        sentences.append(
            f"A pattern over narrow bins of {best.derived_from[0]} shows more plainly, at"
            f" correlation {best.score:.3f}, which is a {best.size} leak."
        )
    return " ".join(sentences)


def _is_plainer(pattern: Finding, top: Finding) -> bool:
    """Whether a `pattern` over narrow bins shows a leak more plainly than the `top` finding."""
    if rank(pattern.size) > rank(top.size):
        return True
    return pattern.low > _share(top.high, top) and not top.inverted


def _largest_leak(top: Finding) -> str:
    """The sentence that describes the `top` finding."""
    words = (
        f"{top.attribute} leaks, and the leak is {top.size}: the {top.model} adversary reaches"
        f" {top.metric} {top.score:.3f} ({top.low:.3f} to {top.high:.3f}; chance {top.chance:g})"
    )
    if top.most_exposed:
        group, auc = top.most_exposed
        name = spelled_out(top.attribute, group) or f"class {group!r}"
        words += f", and {auc:.3f} for {name}"
    if _is_fine(top):
        words += f", with a pattern over narrow bins of {top.derived_from[0]}"
    if top.inverted:
        words += ", so the test rows' Z or S seems to be coded the other way round"
    elif top.low <= top.chance and not top.most_exposed:
        words += ", and is right too often on the rows that it is surest of"
    return words + "."
