name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install torch without CUDA
        if: runner.os == 'Linux'
        run: pip install torch -c constraints.txt --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -c constraints.txt -e ".[dev]"
      - name: Lint
        if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy && lint-imports
      - run: python -m pytest --numprocesses 2
