skip-drafts: true
timeout: 5m # for each test
deadline: 17m
resume: true # "Re-run failed jobs" runs only the tests that have not passed

env:
  PIP_CACHE_DIR: $WORKSPACE/.cache/pip # the same place on every system
cache:
  - path: .cache/pip
    key: py${PYTHON_VERSION:-}-torch${TORCH:-}
    key-files: [pyproject.toml, core/pyproject.toml]

setup:
  # First, so that pip does not fetch a released one.
  - python -m pip install -e ./core
  - python -m pip install -e ".[test]" "torch${TORCH:+==$TORCH.*}"

suites:
  slow:
    pytest: ""
    working-directory: tests
    env: {RUN_SLOW_TESTS: 1}

coverage: {source: [descent]}
upload:
  artifact: {when: failure}
  codecov:
    when: success
    flags: [slow, "torch${TORCH:-}"]
