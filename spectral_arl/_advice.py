"""Messages that carry the settings that they name, so that each front end can spell those."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Setting:
    """An argument's `name` and any `value`, and how a message writes them for `python`."""

    name: str
    value: Any
    python: str


class Message(str):
    """Text and settings. As a string it is spelled for Python. `+` and `join` keep the settings."""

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
        """A copy or a pickle is a plain string."""
        return str, (str(self),)


def setting(name: str, value: Any = None, python: str = "") -> Message:
    """The argument `name`, written as in adversary="any" unless `python` says otherwise."""
    shown = f'"{value}"' if isinstance(value, str) else f"{value:g}" if value is not None else ""
    return Message(Setting(name, value, python or name + f"={shown}" * bool(shown)))


def command(name: str, python: str = "") -> Message:
    """One of the library's functions, such as sa.audit."""
    return setting("command", name, python or f"sa.{name}")


def python_only(text: str) -> Message:
    """Advice that no other front end can follow."""
    return setting("", python=text)


def either(python: str, flags: str) -> Message:
    """Advice that is worded one way for Python, and another for the command line."""
    return Message(Setting("words", flags, python))


def spelled(text: str, spell: Callable[[Setting], str]) -> str:
    """`text` with its settings written by `spell`. All else, such as a user's names, is kept."""
    parts = text.parts if isinstance(text, Message) else [text]
    return "".join(spell(part) if isinstance(part, Setting) else part for part in parts)
