platforms:
  cuda: {conda: train}
  metax: {conda: base, visibility-variable: MACA_VISIBLE_DEVICES}

env:
  LOWBIT_PATH: $WORKSPACE
  LOWBIT_LIB_PATH: $SITE_PACKAGES
  LOG_DIR: $WORKSPACE/logs
prepend:
  PYTHONPATH: [$WORKSPACE]
  PATH: [$CUDA_HOME/bin]
  LD_LIBRARY_PATH: [$CUDA_HOME/lib64, $CUDA_HOME/lib]
setup:
  - mkdir -p "$LOG_DIR"
  # Without it the tests still run, with a warning.
  - python -m pip install --quiet coverage || true

timeout: 10m # for each test
require:
  # For Transformer Engine itself, this is `preset: transformer-engine`.
  symbols: [lowbit.native:scale, lowbit.native:largest]

suites:
  pytorch_debug:
    run: bash qa/debug.sh
    deadline: 60m
    require: {symbols: []}
  pytorch_unittest:
    run: bash qa/unit.sh
    deadline: 60m
    # Neither key needs an edit to the script.
    gpus-per-worker: 1 # each pytest that it starts runs on all GPUs, with a worker for each
    shard-by: test # with `--shard`, every job runs the script and its share of the tests
  pytorch_distributed_unittest:
    run: bash qa/distributed.sh
    deadline: 60m

coverage: {source: [lowbit], reports: [text, json]}
upload:
  artifact:
    name: coverage-${JOB_LABEL:-local}
  flagcicd:
    url: http://metrics.example.invalid/metrics/
    name: coverage-${JOB_LABEL:-local}.json
