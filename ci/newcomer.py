"""Follow the README in a fresh environment outside the checkout, as a newcomer would.

On the oldest and the newest Python at hand: from a wheel with the core dependencies alone, then
from a git URL with the extras. The git URL gives the last commit.
"""

import os
import re
import tempfile
from pathlib import Path

from environment import ROOT, python_in, pythons, run

README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def follow(interpreter: str, folder: Path) -> None:
    print(f"== {interpreter}", flush=True)
    run(interpreter, "-m", "venv", folder / "env")
    python = python_in(folder / "env")
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    here = {"cwd": folder, "env": os.environ | {"PATH": path, "PYTHONPATH": ""}}
    pip = [python, "-m", "pip", "--quiet"]

    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(*pip, "install", *folder.glob("*.whl"))
    run("spectral-arl", "demo", **here)
    run("spectral-arl", "backends", **here)
    run(python, "-c", "\n".join(blocks("python")), **here)

    run(*pip, "uninstall", "--yes", "spectral-arl")
    url = ROOT.as_uri().replace("///", "//localhost/", 1)  # an older pip insists on a host
    run(*pip, "install", f"spectral-arl[cli] @ git+{url}")
    (commands,) = (block for block in blocks("bash") if block.startswith("spectral-arl"))
    run("bash", "-euc", commands, **here)

    run("git", "clone", "--quiet", ROOT, folder / "clone")
    (demo,) = (line for line in blocks("bash")[0].splitlines() if "demo" in line)
    run("bash", "-euc", demo, **here | {"cwd": folder / "clone"})


found = pythons()
for interpreter in (found[minor] for minor in sorted({min(found), max(found)})):
    with tempfile.TemporaryDirectory() as scratch:
        follow(interpreter, Path(scratch))
