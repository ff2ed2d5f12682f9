"""The checkout's own virtual environment, .venv, made with nothing but Python."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command: object, **settings) -> None:
    """Run a command, and exit with its code if it fails."""
    if code := subprocess.run([str(word) for word in command], **settings).returncode:
        sys.exit(code)


def prepare(extras: str = "") -> Path:
    """Install the checkout with `extras` into .venv, and return that environment's Python."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"spectral_arl needs Python 3.11 or newer; this is {sys.version.split()[0]}.")
    python = python_in(ROOT / ".venv")
    if not list(python.parent.glob("pip*")):
        run(sys.executable, "-m", "venv", ROOT / ".venv")
    print("Installing into .venv ...", file=sys.stderr, flush=True)
    run(
        python, "-m", "pip", "install", "--quiet", "-e", f".[{extras}]" if extras else ".", cwd=ROOT
    )
    return python
