"""The names of groups as a reader sees them, with each value of a combination by its attribute."""

import ast
import re
from collections.abc import Iterable
from typing import Any

WHERE = ", where Y is "
"""What joins the name of an attribute to the class of Y within which its groups are compared."""

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PART = re.compile(rf"(?:({_QUOTED})|([^&]*?))( & |\Z)")


def _parts(name: str) -> list[str]:
    """Split a name into the parts that `joined_name` made it from. Any other name is one part."""
    parts, position = [], 0
    while found := _PART.match(name, position):
        quoted, plain, separator = found.groups()
        if quoted is None:
            parts.append(plain)
        elif "&" in quoted or quoted.startswith(("\"'", "'\\'")):
            parts.append(_unquoted(quoted))
        else:  # `joined_name` had no reason to quote it, so these marks are the user's own
            parts.append(quoted)
        if not separator:
            return parts
        position = found.end()
    return [name]


def _unquoted(quoted: str) -> str:
    try:
        return str(ast.literal_eval(quoted))
    except (SyntaxError, ValueError):
        return quoted


def spelled_out(attribute: str, group: Any) -> str | None:
    """Write a combination as in "sex = f, age = 31 to 43", or return None if `group` is not one."""
    names, values = _parts(attribute.partition(WHERE)[0]), _parts(str(group))
    if len(names) < 2 or len(names) != len(values):
        return None
    pairs = zip(names, values, strict=True)
    return ", ".join(spelled_out(name, value) or f"{name} = {value}" for name, value in pairs)


def combination_names(attribute: str, groups: Iterable[Any]) -> dict[Any, str]:
    """Map each group to its name as `spelled_out` writes it, if all are combinations.

    Otherwise any "&" is the user's own text, and the result is empty.
    """
    names = {}
    for group in groups:
        if (name := spelled_out(attribute, group)) is None:
            return {}
        names[group] = name
    return names
