when-changed: [src/**, tests/**, requirements/**, ci/**, pyproject.toml, .github/workflows/tests.yml]
conda: base
timeout: 150s # for each test
deadline: 27m # before the job's own limit, so that a run that is too long still reports
resume: true # "Re-run failed jobs" runs only the tests that have not passed

setup:
  - python -m pip install -e ".[test]"
require:
  versions: {torch: "${TORCH:-}"}

suites:
  doctests:
    pytest: --doctest-modules ember
    working-directory: src
  unit:
    pytest: --durations 50
    working-directory: tests
    setup:
      - python -m pip install -r requirements/extra.txt
      - {name: Old checkpoints, run: bash ci/old_checkpoints.sh, retries: 2}
    require: {imports: [numpy]}

coverage: {source: [ember]}
upload:
  artifact: {when: failure}
  codecov:
    when: success
    flags: [conda, "torch${TORCH:-}"]
