name: GPU tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: read

jobs:
  # Needs no clone and no Python.
  plan:
    runs-on: ubuntu-latest
    outputs:
      run: ${{ steps.plan.outputs.run }}
      matrix: ${{ steps.plan.outputs.matrix }}
      plan: ${{ steps.plan.outputs.plan }}
    steps:
      - id: plan
        uses: org/gpu-test-action@v1
        with:
          command: plan

  test:
    needs: plan
    # GitHub rejects an empty matrix.
    if: needs.plan.outputs.run == 'true'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - uses: org/gpu-test-action@v1
        with:
          plan: ${{ needs.plan.outputs.plan }}
          platform: ${{ matrix.platform }}
          suites: ${{ matrix.suites }}
          shard: ${{ matrix.shard }}

  # Make this the required check. It always runs, since GitHub counts a skipped job as passed.
  merge:
    needs: [plan, test]
    if: always()
    runs-on: ubuntu-latest
    steps:
      # gpu-test.yml says what to upload. Only a coverage report needs the second step.
      - uses: actions/checkout@v4
      - run: python3 -m pip install coverage
      - uses: org/gpu-test-action@v1
        with:
          command: merge
          plan: ${{ needs.plan.outputs.plan }}
