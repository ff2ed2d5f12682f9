"""Redraw the plots of the manual's worked examples, by running each page's own code.

An example that calls savefig("NAME.png") makes docs/images/NAME.png. Name pages to redraw only
theirs. Run it with the Python of .venv, after ci/install. The plots of the experiments come from
the scripts in benchmarks/ instead.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from environment import ROOT, run

DOCS = ROOT / "docs"
EXAMPLE = re.compile(r"(?<!-->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SAVED_PLOT = re.compile(r'savefig\("([\w-]+\.png)"')

for page in map(Path, sys.argv[1:] or sorted(DOCS.glob("*.md"))):
    examples = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    while examples and not SAVED_PLOT.search(examples[-1]):
        examples.pop()  # what follows the last plot need not run
    if not examples:
        continue
    code = "\n".join(examples)
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-c", code, cwd=folder, env=os.environ | {"MPLBACKEND": "agg"})
        for name in SAVED_PLOT.findall(code):
            shutil.copyfile(Path(folder) / name, DOCS / "images" / name)
            print(f"Wrote docs/images/{name}")
