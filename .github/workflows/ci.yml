name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Lints and Rust tests, parts: --only lints --only rust}
          - {name: Python 3.12, parts: --only 3.12}
          - {name: Python 3.7, parts: --only 3.7}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: scripts/test ${{ matrix.parts }}

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # Cargo cannot fetch from a shallow repository.
          fetch-depth: 0
      - run: scripts/check-install --debug

  portable:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python scripts/test --portable

      - name: Write a suite in which one test kills its process
        run: |
          python -m pip install pytest
          mkdir trial
          printf '%s\n' 'import os' 'def test_dies(): os._exit(7)' 'def test_next(): pass' > trial/test_it.py
      - name: Run the Action on it
        id: action
        uses: ./
        continue-on-error: true
        with:
          working-directory: trial
          python: python
        env:
          GPU_TEST_BINARY: ${{ github.workspace }}/target/debug/gpu-test${{ runner.os == 'Windows' && '.exe' || '' }}
      - name: See that it failed that test alone
        env:
          VERDICT: ${{ steps.action.outcome }} ${{ steps.action.outputs.failed }} ${{ steps.action.outputs.passed }}
        run: test "$VERDICT" = "failure 1 1"
