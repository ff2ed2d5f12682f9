name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          # The last one is the default. The newest JAX needs the first, and the newcomer's check
          # uses both.
          python-version: |
            3.13
            3.11
      - name: Install the CPU build of PyTorch
        run: |
          python3 -m venv .venv
          pipx run uv pip install --python .venv --torch-backend cpu torch==2.13.0
      - run: ci/install
      - run: python3 ci/test.py && python3 ci/test.py -m slow
        env:
          SPECTRAL_ARL_REQUIRE: jax,torch
      - run: ci/lint
      - run: ci/docs
      - run: ci/benchmarks
      - run: PYTHON=.venv/bin/python ci/gpu --rehearse
      - run: python3 ci/newest.py
      - run: python3 ci/newcomer.py
      - run: python3 ci/minimums.py
