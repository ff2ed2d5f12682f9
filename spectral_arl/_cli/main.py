"""Parse the command line, run one command, and turn a user's mistake into a message."""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from .. import __version__
from .._core.advice import Message
from .._core.errors import Refusal, escaped
from . import adapt, audit, certify, learn, machine, sites, transform
from .printing import as_lines, in_flags

_EXIT_CODES = """\
exit codes:
  0    done
  1    an internal error, with its traceback
  2    the arguments or the files are wrong, and the message says how
  3    audit --fail-on-leak found a leak, or certify a bound above --max-advantage
  130  interrupted"""


def build_parser() -> argparse.ArgumentParser:
    """The parser of the whole command line. Each command sets `run` to its function."""
    parser = argparse.ArgumentParser(
        prog="spectral-arl",
        description="Learn encoders that keep a target and hide a sensitive attribute.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=_Command
    )
    for module in (machine, learn, adapt, transform, audit, certify, sites):
        module.register(commands)
    return parser


class _Command(argparse.ArgumentParser):
    """The parser of one command, which takes no abbreviated flags.

    An abbreviation would stop working when a later release added a similar flag.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "allow_abbrev": False})


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or else in `sys.argv`, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with redirect_stdout(_Output(sys.stdout)), redirect_stderr(_Output(sys.stderr)):
        try:
            return _run(build_parser().parse_args(argv))
        except KeyboardInterrupt:
            print("spectral-arl: interrupted", file=sys.stderr)
            return 130
        except Exception as error:
            return _report(error)


def _run(args: argparse.Namespace) -> int:
    """Run the parsed command, with each warning printed as one plain line."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        return int(args.run(args) or 0)


class _Output:
    """A wrapper of an output stream that discards text once its reader, such as head, has left.

    So the command still does all its work.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        """Do nothing, since `write` flushes each time."""

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def write(self, text: str) -> int:
        try:
            if self._stream is not None:  # it is None if the descriptor was closed
                self._stream.write(text)
                self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


def _report(error: Exception) -> int:
    """Print a user's mistake as a message, or a bug with its traceback. Return the exit code."""
    of_the_machine = isinstance(error, OSError | MemoryError | ImportError)
    mistake = of_the_machine or isinstance(error, Refusal)
    if sys.flags.dev_mode or not mistake:
        traceback.print_exception(error)
    if not mistake:
        print("spectral-arl: internal error. Please report the lines above.", file=sys.stderr)
        return 1
    print(f"spectral-arl: error: {as_lines(in_flags(_message(error)))}", file=sys.stderr)
    return 2


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    text = in_flags(_message(message) if isinstance(message, Warning) else message)
    print(f"spectral-arl: warning: {as_lines(text)}", file=sys.stderr)


def _message(error: Exception) -> str:
    """The text of an error or a warning, keeping any settings in it for `in_flags` to spell."""
    if isinstance(error, OSError) and error.filename:
        return f"{escaped(str(error.filename))}: {error.strerror}."
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    return str(error) or "out of memory"
