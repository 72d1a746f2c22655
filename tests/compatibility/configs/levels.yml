# The same keys at the top level, in platforms, in suites and in variants, each with another value.
timeout: 1m
retries: 1
workers: 2
shards: 2
deadline: 1h
env: {A: top, B: top, C: top, D: top, CHAIN: one}
prepend: {LIST: /top}
setup: echo top
require: {gpus: 1, versions: {torch: "2.4"}}
coverage: {source: lib}
upload: {artifact: {name: top, retention: 5}}
platforms:
  cuda:
    conda: train
    timeout: 2m
    isolate: test
    deadline: 2h
    fail-fast: true
    history: false
    cache: build
    env: {B: platform, C: platform, D: platform, CHAIN: $CHAIN+two}
    setup: echo platform
    require: {versions: {cuda: "12"}}
    upload: {artifact: {when: failure}}
    suites:
      unit: {retries: 5, shards: 4}
      nccl: {run: bash nccl.sh, require: {gpus: 8, unmet: skip}}
  npu:
    venv: .venv
    visibility-variable: NPU_DEVICES
    health-check: false
    coverage: false
    shards: 1
    upload: {artifact: {when: never}}
  plain:
suites:
  unit:
    pytest: tests
    timeout: 3m
    env: {C: suite, D: suite, CHAIN: $CHAIN+three}
    prepend: {LIST: /suite}
    setup: echo suite
    when-changed: lib/**
  collectives:
    script: tests/check_1.py
    shards: 8
    variants:
      backend:
        gloo: {env: {D: gloo}, launcher: torchrun --nproc-per-node 3, timeout: 4m, setup: echo gloo}
        mpi: {launcher: mpiexec -n 3, require: {commands: [mpiexec], unmet: skip}, retries: 0}
        nccl: {skip-on-os: linux}
      init:
        env:
        file: {env: {D: $D-file, INIT: "file://$TEMP_DIR/init"}, timeout: 0, deadline: 5m}
  mixed:
    when-changed: docs/**
    variants:
      kind:
        tests: {pytest: tests -k fast, workers: 4, gpus-per-worker: 2, order: likely-failures}
        command: {run: make docs, working-directory: made-by-set-up, coverage: false}
