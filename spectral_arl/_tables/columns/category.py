"""A column of categories, each of which becomes an indicator."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import Host

from ..._core.advice import either
from ..._core.errors import InvalidValueError
from ..._data.classes import like_an_identifier
from ..._data.column import Column
from ..._data.values import listing
from ..._files.archive import Node
from ..cells import Cells
from ..notes import Notes
from ..text.spelling import MISSING_LABELS, known_spellings, missing_labels, same_values
from ..text.times import kind_of_text
from .field import FILLED, Field, FitContext, Policy, common_settings, with_gaps_counted

UNSEEN, GAP = -1, -2  # in place of a category's position
_NO_CATEGORY = "none of the categories"
_NA = {"NA", "Na", "na", "nA"}  # which may be a name, and so never takes the gaps of new rows


@dataclass(frozen=True, kw_only=True)
class CategoryField(Field):
    """A column with an indicator for each of its sorted `categories`.

    No row is given a category that is `unused`.

    A new text such as ? or n/a is a gap, and so is NA if `na_is_gap`. Gaps go to the
    `gap_category`, if the fit's rows marked theirs by one. Other spellings of a category are that
    category, unless the field is `exact` and the text is a frame's.
    """

    categories: tuple[str, ...]
    unused: tuple[str, ...] = field(default=(), compare=False)
    na_is_gap: bool = field(default=True, compare=False)
    gap_category: str | None = field(default=None, compare=False)
    exact: bool = field(default=True, compare=False)

    kind: ClassVar[str] = "category"
    rank: ClassVar[int] = 100  # it takes whatever no other kind does

    @classmethod
    def learn(cls, cells: Cells, context: FitContext) -> Field:
        column = cells.column
        if not (column.categorical or column.declared):
            _check_text(cells, context.notes)
        # The list in a categorical's type was made from all the rows, so a split cannot use it.
        listed = column.categories if cells.among is None else ()
        texts = _by_value(cells, column.categories)
        if not context.can_fill:
            categories = tuple(sorted({*texts, *listed}))
            settings = common_settings(cells, cells.gaps, context)
            gap_category = _mark_among(categories)
            settings["gap_share"] = _share_of(gap_category, texts, cells)
            return cls(**settings, categories=categories, gap_category=gap_category)
        texts = [text.strip() for text in texts]
        if not (column.categorical or context.keep_spelling):
            texts = merged_spellings(texts, cells.sizes, cells.label, context.notes)
        categories = tuple(sorted({*texts, *map(str.strip, listed)} - {""})) or ("",)
        gaps = cells.gaps
        if "" in texts and "" not in categories:
            gaps = cells.rows_of(np.array([not text for text in texts]), True).astype(bool)
        settings = common_settings(cells, gaps, context)
        gap_category = None
        if not settings["indicator"]:
            gap_category = _mark_among(set(categories) - _NA)
            settings["gap_share"] = _share_of(gap_category, texts, cells)
        return cls(
            **settings,
            categories=categories,
            na_is_gap="na" in missing_labels(categories),
            gap_category=gap_category,
            exact=False,
        )

    @classmethod
    def listed(cls, name: str, categories: Iterable[str]) -> "CategoryField":
        """Make the field of `categories` that were stated, in their order, and not learned."""
        categories = tuple(categories)
        mark = _mark_among(categories)
        gap_share = 0.0 if mark is None else 1.0  # unknown, so any number of rows may have gaps
        return cls(name=name, categories=categories, gap_category=mark, gap_share=gap_share)

    @cached_property
    def names(self) -> list[str]:
        names = [f"{self.name}={text}" for text in self.categories]
        return [*names, f"{self.name} is missing"] if self.indicator else names

    @property
    def indicators(self) -> list[bool]:
        return [True] * self.width

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The position of each category that a row can be given."""
        return {text: j for j, text in enumerate(self.categories) if text not in self.unused}

    def encode(self, column: Column, label: str, policy: Policy, notes: Notes) -> Any:
        """Return each row's position among the categories, or `GAP` or `UNSEEN`."""
        cells = Cells(replace(column, categorical=True), label).without(self.missing)
        if policy == "refused":
            cells.refuse_gaps()
        gap = GAP if self.gap_category is None else self._positions[self.gap_category]
        texts, found = self._matched(cells, gap, notes)
        new = {texts[j]: int(cells.sizes[j]) for j in np.flatnonzero(found == UNSEEN).tolist()}
        if new and policy == "refused":
            raise InvalidValueError(
                f"{label} has {sum(new.values())} rows with new categories ({listing(new)}). Make"
                " it a categorical that lists them all from the start."
            )
        codes = cells.rows_of(found, gap)
        if policy == "noted" and new:
            notes.count_new(label, new)
        if policy == "noted":
            self._note_gaps(cells, codes, label, notes)
        return codes

    def _note_gaps(self, cells: Cells, codes: Host, label: str, notes: Notes) -> None:
        """Count the rows that have no value, so that a wholly empty column can be refused."""
        if self.gap_category is None:
            gaps = codes == GAP
        else:  # a cell that holds the category's own mark is a value like any other
            is_blank = np.array([not text for text in cells.trimmed], bool)
            gaps = cells.rows_of(is_blank, True)
        if count := int(np.count_nonzero(gaps)):
            is_expected = self.indicator or self.gap_category is not None
            notes.count_gaps(label, count, None if is_expected else _NO_CATEGORY, self.gap_share)

    def _matched(self, cells: Cells, gap: int, notes: Notes) -> tuple[list[str], Host]:
        """Respell the distinct texts as the categories are, and find the position of each."""
        known = self._positions
        marks = frozenset[str]()
        texts = _by_value(cells, known)
        if (cells.source.is_file or not self.exact) and not known.keys() >= set(texts):
            marks = MISSING_LABELS if self.na_is_gap else MISSING_LABELS - {"na"}
            texts = as_known([text.strip() for text in texts], known, cells.label, notes)
        found = [known.get(text, gap if text.lower() in marks else UNSEEN) for text in texts]
        return texts, np.array(found, np.min_scalar_type(-len(self.categories) - 1))

    def numbers(self, encoded: Host) -> Host:
        positions = list(range(len(self.categories)))
        if self.indicator:
            positions.append(GAP)
        return np.asarray(encoded[:, None] == np.array(positions, encoded.dtype))

    def description(self, column: Column, encoded: Any) -> str:
        sizes = np.bincount(encoded[encoded >= 0], minlength=len(self.categories))
        return with_gaps_counted(classes_described(self.categories, sizes), encoded == GAP)

    def footnotes(self) -> Iterator[tuple[str, str]]:
        if self.indicator:
            yield FILLED, f"{self.name!r} by {_NO_CATEGORY}"

    @classmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        categories, unused = node.items("categories", str), node.items("unused", str)
        if not categories or list(categories) != sorted(set(categories)):
            raise InvalidValueError("categories are not distinct and sorted")
        gap = node.get("gap_category", str) if node.has("gap_category") else None
        if gap is not None and (gap not in categories or gap in unused):
            raise InvalidValueError("the category for gaps is not among the categories")
        flags = {key: node.get(key, bool) for key in ("na_is_gap", "exact")}
        return {"categories": categories, "unused": unused, "gap_category": gap, **flags}


def _mark_among(categories: Iterable[str]) -> str | None:
    """The first category, such as ?, that marks a gap."""
    return next((text for text in sorted(categories) if text.lower() in MISSING_LABELS), None)


def _share_of(category: str | None, texts: Sequence[str], cells: Cells) -> float:
    """The share of the rows in `category`. `texts` has the category of each distinct cell."""
    is_member = np.array([text == category for text in texts], bool)
    return int(cells.sizes[is_member].sum()) / max(1, cells.count)


def _by_value(cells: Cells, known: Collection[str]) -> list[str]:
    """Spell the distinct values as the `known` categories do: 1.0 and True may both be 1."""
    same = same_values(cells.texts, known, numbers=not cells.are_text)
    return [same.get(text, text) for text in cells.texts]


def merged_spellings(
    texts: Sequence[str], sizes: Host, label: str, notes: Notes, remedy: str = "make it categorical"
) -> list[str]:
    """Give each of `texts` the commonest spelling among those that differ from it only in form.

    The `remedy` keeps them apart in Python.
    """
    counts: Counter[str] = Counter()
    for text, size in zip(texts, sizes.tolist(), strict=True):
        counts[text] += size
    usual = known_spellings(sorted(counts, key=lambda text: (-counts[text], text)), ())
    if changed := [f"{old!r} as {new!r}" for old, new in usual.items() if old != new]:
        apart = either(remedy, "pass --keep-spelling")
        notes.caution(
            f"{label}: read {', '.join(changed[:10])}, as they differ only in case, spacing or a"
            " full stop. To keep them apart, " + apart + "."
        )
    return [usual[text] for text in texts]


def as_known(texts: Sequence[str], known: Collection[str], label: str, notes: Notes) -> list[str]:
    """Replace each of `texts` that is another spelling of a `known` category by that category."""
    spellings = known_spellings(texts, list(known))
    same = same_values(texts, known) | {
        t: other for t, other in spellings.items() if other in known
    }
    for old, new in [(old, new) for old, new in same.items() if old != new][:10]:
        notes.remark(f"{label}: read {old!r} as {new!r}")
    return [same.get(text, text) for text in texts]


def classes_described(classes: Sequence[Any], sizes: Host) -> str:
    """Describe a column's sorted `classes`, which have these numbers of rows, for a report."""
    text = f"{len(classes)} classes: {listing(classes, 4)}"
    for value, size in zip(classes, sizes.tolist(), strict=True):
        if str(value).lower() in MISSING_LABELS:
            text += f"; {size:,} rows of {value!r} are a class of their own"
    return text


def _check_text(cells: Cells, notes: Notes) -> None:
    """Refuse text with too many values for categories, and note any that may be meant otherwise."""
    label, texts, written = cells.label, cells.texts, cells.number_text
    if like_an_identifier(len(texts), cells.count):
        raise InvalidValueError(
            f"{label} is text with {len(texts)} distinct values in {cells.count} rows"
            f" ({listing(sorted(texts), 3)}), like an identifier. Leave it out, convert it to"
            " numbers or dates, or make it categorical to get one feature for each value."
        )
    if written.kind != "categories" and written.distinct("number") > 2:
        others = listing(sorted(written.others))
        kind = "numbers"
        remark = f" (except {others})" if others else ""
    elif kind_of_text(texts) == "doubtful times":
        kind = "dates"
        remark = ", of which not all can be read (a year needs four digits)"
    else:
        return
    notes.caution(
        f"{label} is text, so each of its {len(texts)} values is a category, but they look like"
        f" {kind}{remark}. Convert it to {kind}, or make it categorical to confirm."
    )
