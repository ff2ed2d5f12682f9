"""Run Python in a process of its own, so that neither a crash nor a hang loses its traceback."""

import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_GRACE = 10  # seconds in which a process that is stopped may print its stacks


@dataclass(frozen=True)
class Finished:
    """`logged` is what a process wrote to the log, and `printed` its output, if that was piped.

    `failure` says in one line how it failed, and is empty if it did not.
    """

    printed: str
    logged: str
    failure: str


def run_python(words: list[str], seconds: float, log: Path, **settings: Any) -> Finished:
    """Run `python WORDS` for at most so many `seconds`. The `settings` go to `Popen`.

    The process appends to `log` as it goes. If it crashes or runs out of time, faulthandler adds
    the stack of each of its threads.
    """
    command = [sys.executable, "-u", "-X", "faulthandler", *words]
    with log.open("ab", buffering=0) as stream:
        stream.write(f"\n==== python {shlex.join(words)}\n".encode())
        start, streams = stream.tell(), {"stdout": stream, "stderr": stream}
        process = subprocess.Popen(command, text=True, **streams | settings)
        try:
            printed, timed_out = process.communicate(timeout=seconds)[0], False
        except subprocess.TimeoutExpired:
            printed, timed_out = "", True
            _stop(process)
        logged = log.read_bytes()[start:].decode(errors="replace")
        if timed_out:
            failure = f"it was stopped after {seconds:.0f} seconds"
        else:
            failure = _failure(process.returncode, logged)
        if failure:
            stream.write(f"==== failed: {failure}\n".encode())
    return Finished(printed or "", logged, failure)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _stop(process: subprocess.Popen) -> None:
    """faulthandler answers SIGABRT even while the process waits inside a driver's code."""
    process.send_signal(signal.SIGABRT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE)
    process.kill()
    if process.stdout:
        process.stdout.close()


def _failure(status: int, logged: str) -> str:
    if status == 0:
        return ""
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return last_line(logged) or f"it exited with status {status}"
