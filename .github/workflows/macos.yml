# GitHub's macOS runners have a Metal GPU. They show whether results are right, not how fast.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  metal:
    runs-on: macos-15
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: make install
      - name: Require the GPU
        run: .venv/bin/python -c "import mlx.core as mx; assert mx.default_device() == mx.gpu"
      - name: Hold the GPU against NumPy
        run: .venv/bin/mlxgpt check
      - name: Test
        run: make test
