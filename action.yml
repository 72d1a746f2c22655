name: gpu-test
description: Runs pytest suites under supervision, so that a crash or a hang costs one test.
author: The gpu-test authors
branding:
  icon: cpu
  color: green

inputs:
  command:
    description: What to do. The only command is `run`.
    default: run
  config:
    description: The config file. By default `gpu-test.yml`, if there is one.
  working-directory:
    description: The folder to run in. By default the workspace.
  python:
    description: The Python interpreter that runs the tests.
  device:
    description: A label for the device, recorded in the results.
  job:
    description: A label for this job, recorded in the results. By default the matrix values.
  suites:
    description: The suites to run, separated by commas or white space. By default all of them.
  args:
    description: Further arguments of `gpu-test run`, as shell words. Those after `--` go to pytest.
  matrix:
    description: Internal; leave it unset. An action can see the matrix only through a default.
    default: ${{ toJSON(matrix) }}

outputs:
  status:
    description: The verdict, one of `passed`, `failed`, `skipped`, `cancelled` and `error`.
  results-dir:
    description: The folder that holds `results.json`, `junit.xml` and `summary.md`.
  passed:
    description: The number of tests that passed.
  failed:
    description: The number of tests that failed.
  flaky:
    description: The number of tests that failed and then passed on a retry.

runs:
  using: node24
  main: dist/index.js
  post: dist/post.js
