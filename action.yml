name: gpu-test
description: Runs pytest suites under supervision, so that a crash or a hang costs one test.
author: The gpu-test authors
branding:
  icon: cpu
  color: green

inputs:
  command:
    description: What to do, `run`, `plan`, `merge` or `checkout`. See docs/guides/sharding.md#the-plan-job-in-the-action and docs/guides/sharding.md#merge-results.
    default: run
  config:
    description: The config file, from the working directory. By default `gpu-test.yml`, if there is one.
  working-directory:
    description: The folder to run in. By default the workspace.
  python:
    description: The Python interpreter that runs the tests.
  platform:
    description: The entry of `platforms` to apply.
  device:
    description: A label for the device, recorded in the results.
  job:
    description: A label for this job, recorded in the results. By default the matrix values, without `shard` and those that name its one suite, its platform or its device, and with a `plan` without `platform` and `suites`.
  suites:
    description: The suites to run, separated by commas or white space. By default all of them. It overrides `when-changed`.
  plan:
    description: The output `plan` of the job that made this job's matrix, or the matrix that is to be merged. See docs/guides/sharding.md#let-a-plan-decide.
  shard:
    description: The part of the tests to run, as K/N, such as 1/4. By default all of them. See docs/guides/sharding.md.
  base:
    description: The branch or commit that `when-changed` compares with. By default the event's base. See docs/concepts/changed-files.md.
  env-json:
    description: A JSON object of variables to set. Its values are literal. See docs/guides/environment.md#pass-variables-as-json.
  setup-script:
    description: The path of a bash script, or commands, to run before all else and outside conda. See docs/guides/environment.md#run-set-up-steps.
  checkout:
    description: Whether to check the repository out first. This cleans the workspace. See docs/guides/checkout.md.
    default: "false"
  ref:
    description: The branch, tag or commit to check out. By default the event's commit.
  fetch-depth:
    description: How many commits to fetch, 1 by default. 0 is all history.
  submodules:
    description: "`true` checks out the submodules, and `recursive` theirs too."
  lfs:
    description: Whether to download the files kept in Git LFS.
  checkout-attempts:
    description: How often each transfer is tried, 5 by default.
  allow-fork-code:
    description: Whether `ref` may be a fork's code under `pull_request_target` or `workflow_run`.
  token:
    description: The token for the checkout, for listing changed files and for the config that `plan` reads. Tests never see it. By default the job's.
    default: ${{ github.token }}
  codecov-token:
    description: The token for `upload.codecov`. A fork or a job with OIDC needs none. Tests never see it. See docs/guides/uploads.md#codecov.
  args:
    description: Further arguments of the command, as shell words. They override the other inputs, and those after `--` go to pytest. See docs/guides/getting-started.md.
  matrix:
    description: Internal; leave it unset. An action can see the matrix only through a default.
    default: ${{ toJSON(matrix) }}

outputs:
  status:
    description: The verdict, one of `passed`, `failed`, `skipped`, `cancelled` and `error`.
  run:
    description: "`false` if every suite was skipped, and otherwise `true`."
  matrix:
    description: From `plan`, the jobs to run, for `fromJSON` in `strategy.matrix`.
  plan:
    description: From `plan`, the whole plan, for the input of the same name. See docs/guides/sharding.md#let-a-plan-decide.
  results-dir:
    description: The absolute path of the folder that holds `results.json`, `junit.xml`, `summary.md` and `report.html`. See docs/reference/results.md.
  passed:
    description: The number of tests that passed, less the flaky ones.
  failed:
    description: The number of tests that failed, errors included.
  flaky:
    description: The number of tests that failed and then passed on a retry.
  coverage:
    description: The total percentage covered, such as `87` or `87.25`. Empty if it was not measured. See docs/guides/coverage.md.

runs:
  using: node24
  main: dist/index.js
  post: dist/post.js
