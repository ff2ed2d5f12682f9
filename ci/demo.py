"""Set up .venv with the core dependencies, and run the demo."""

import sys

from environment import prepare, run

run(prepare(), "-m", "spectral_arl", "demo", *sys.argv[1:])
