"""Parse the command line, run one command, and turn a user's mistake into a message."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .. import __version__
from . import apply, learn, machine, sites

_EXIT_CODES = """\
exit codes:
  0    done
  2    the arguments or the files are wrong, and the message says how
  3    audit --fail-on-leak found a leak
  130  interrupted"""


def build_parser() -> argparse.ArgumentParser:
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
    for module in (machine, learn, apply, sites):
        module.register(commands)
    return parser


class _Command(argparse.ArgumentParser):
    """An abbreviated flag would stop working when a later release added a similar one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "allow_abbrev": False})


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            code = args.run(args)
            sys.stdout.flush()
            return int(code or 0)
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        print(f"spectral-arl: error: {_message(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("spectral-arl: interrupted", file=sys.stderr)
        return 130


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"spectral-arl: warning: {message}", file=sys.stderr)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or "out of memory"
