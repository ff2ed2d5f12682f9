"""Error messages and warnings whose advice reads correctly in Python and on the command line.

A message that says `adversary="any"` in Python must say `--adversary any` in a terminal. So it is
built from text and `setting(...)` with `+`, and the command line respells it with `spelled`. An
f-string would flatten it to its Python spelling.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Setting:
    """An argument that a message mentions: its `name`, any `value`, and its `python` spelling."""

    name: str
    value: Any
    python: str


class Message(str):
    """A string, spelled for Python, that remembers the text and settings that are its `parts`.

    Adding strings to it, or joining them with it, gives another `Message`.
    """

    parts: tuple[str | Setting, ...]

    def __new__(cls, *pieces: str | Setting) -> Self:
        parts = tuple(part for piece in pieces for part in getattr(piece, "parts", [piece]))
        message = super().__new__(cls, "".join(getattr(p, "python", p) for p in parts))
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def join(self, pieces: Iterable[str]) -> "Message":
        return Message(*[part for piece in pieces for part in (self, piece)][1:])

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle the message as a plain string."""
        return str, (str(self),)


def setting(name: str, value: Any = None, python: str = "") -> Message:
    """A mention of the argument `name`, spelled as in adversary="any" unless `python` is given."""
    if value is None:
        usual = name
    elif isinstance(value, str):
        usual = f'{name}="{value}"'
    else:
        usual = f"{name}={value:g}"
    return Message(Setting(name, value, python or usual))


def command(name: str, python: str = "") -> Message:
    """A mention of one of the library's functions: sa.audit, or spectral-arl audit."""
    return setting("command", name, python or f"sa.{name}")


def python_only(text: str) -> Message:
    """Advice that is shown in Python, and left out on the command line."""
    return setting("", python=text)


def either(python: str, flags: str) -> Message:
    """Advice that is worded one way for Python, and another for the command line."""
    return Message(Setting("words", flags, python))


def spelled(text: str, spell: Callable[[Setting], str]) -> str:
    """`text` with its settings written by `spell`. All else, such as a user's names, is kept."""
    parts = text.parts if isinstance(text, Message) else [text]
    return "".join(spell(part) if isinstance(part, Setting) else part for part in parts)
