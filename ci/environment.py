"""Interpreters and virtual environments, such as .venv, made with nothing but Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def pythons() -> dict[int, str]:
    """The interpreters from 3.11 on that work, on PATH or under pyenv, by their minor version."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    named = (shutil.which(f"python3.{minor}") for minor in range(11, 20))
    found = {}
    for path in filter(None, [*pyenv.glob("versions/3.*/bin/python"), *named, sys.executable]):
        probe = [path, "-c", "import ensurepip, sys; print(sys.version_info[1])"]
        answer = subprocess.run(probe, capture_output=True, text=True)
        if not answer.returncode and int(answer.stdout) >= 11:
            found[int(answer.stdout)] = str(path)
    return found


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
