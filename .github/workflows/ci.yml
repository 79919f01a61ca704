name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  # Lint, types, the tests, the wheel, and four other CPUs under qemu.
  everything:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  platforms:
    name: ${{ matrix.os }}, Python ${{ matrix.python }} ${{ matrix.pins }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04-arm, python: "3.13", extras: "dev,interop" }
          - { os: macos-latest, python: "3.13", extras: "dev,interop" }
          - { os: windows-latest, python: "3.13", extras: "dev,interop" }
          # The oldest and the newest that pyproject.toml admits.
          - { os: ubuntu-latest, python: "3.11", extras: dev, pins: "numpy==2.0.0 ml_dtypes==0.5.0 platformdirs==4.0.0" }
          - { os: ubuntu-latest, python: "3.15", extras: dev }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux' && contains(matrix.extras, 'interop')
        run: python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: python -m pip install --editable ".[${{ matrix.extras }}]" ${{ matrix.pins }}
      - run: python -m dispatch
      - run: ruff check . && ruff format --check .
      - run: python -m pytest -n logical
      - run: python -m pytest -m packaging tests/test_packaging.py
