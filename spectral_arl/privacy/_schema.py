"""The schema: the public description of a record, which all sites share."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._core import checks
from .._core.errors import InvalidTypeError, InvalidValueError
from .._files.archive import Node, Tree
from ._view import View, read_view, write_view

ADJACENCIES = ("add_remove", "replace")


@dataclass(frozen=True)
class Schema:
    """The views of a record, and the unit that is protected. All of it is public.

    Parameters
    ----------
    X, Y : View
        The two views of CCA, or an encoder's input and target.
    S : View, optional
        The sensitive attributes, for an encoder.
    adjacency : {"add_remove", "replace"}
        Whether to hide that a person is there at all, or any change in their rows. "replace"
        takes sqrt(2) times the noise, or twice with delta = 0, and covers "add_remove" too.
    rows_per_person : int
        The most rows that one person has, over all sites together. The noise grows in proportion.
        Nothing can check it: each site must see to it.

    Examples
    --------
    >>> Schema(View(10), View(classes=["ill", "well"]), View(classes=["f", "m"])).width
    14
    """

    X: View
    Y: View
    S: View | None = None
    _: KW_ONLY
    adjacency: str = "add_remove"
    rows_per_person: int = 1

    def __post_init__(self) -> None:
        for name, view in self._views.items():
            if not isinstance(view, View):
                raise InvalidTypeError(
                    f"{name} must be a sa.privacy.View, which describes columns and holds no rows;"
                    f" got {type(view).__name__}."
                )
            if self.S is not None and name != "X" and view.kernel != "linear":
                raise InvalidValueError(
                    f"{name} holds labels, which take no kernel. Give it to X only."
                )
        if self.X.classes and not self.X._names:
            raise InvalidValueError(
                "X has classes, so its models take data frames. Name its columns, as in"
                ' View(["ward"], classes=...).'
            )
        checks.choice("adjacency", self.adjacency, ADJACENCIES)
        rows = checks.integer("rows_per_person", self.rows_per_person)
        object.__setattr__(self, "rows_per_person", rows)

    @property
    def width(self) -> int:
        """The count of numbers in a record, which is called D in the shapes of a release."""
        return sum(view.width for view in self._views.values())

    @property
    def _views(self) -> dict[str, View]:
        """The views by name, in the order that they have in a record."""
        views = {"X": self.X, "Y": self.Y}
        if self.S is not None:
            views["S"] = self.S
        return views


def check_schema(schema: Any) -> Schema:
    """Check that the argument `schema` is a `Schema`, and return it."""
    if not isinstance(schema, Schema):
        raise InvalidTypeError(f"schema must be a sa.privacy.Schema; got {type(schema).__name__}.")
    return schema


def write_schema(schema: Schema) -> Tree:
    return {
        "views": [write_view(view) for view in schema._views.values()],
        "adjacency": schema.adjacency,
        "rows_per_person": schema.rows_per_person,
    }


def read_schema(node: Node) -> Schema:
    return Schema(
        *map(read_view, node.nodes("views")),
        adjacency=node.get("adjacency", str),
        rows_per_person=node.get("rows_per_person", int),
    )
