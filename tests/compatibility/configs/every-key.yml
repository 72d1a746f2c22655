# Every key of the top level, inherited by a suite of each kind.
deadline: 1h30m
fail-fast: true
resume: true
concurrent-suites: true
history: past/history.json
coverage:
  source: [lib]
  branch: true
  include: ["lib/*"]
  omit: ["lib/generated/*"]
  reports: [text, json, xml, lcov, html]
  fail-under: 87.5
cache:
  - wheels
  - {path: [~/.cache/pip, build], key-files: [requirements.txt], key: py312, incremental: true}
upload:
  artifact: {when: failure, required: true, name: logs, paths: [logs, "!**/*.tmp"], retention: 3}
  codecov:
    when: success
    required: false
    flags: [gpu, "torch${TORCH:-2.5}"]
    name: nightly
    files: [coverage.xml]
    test-results: false
    url: http://127.0.0.1:9/codecov
    slug: acme/demo
    service: gitlab
    deadline: 2m
  flagcicd:
    when: always
    required: true
    url: http://127.0.0.1:9/metrics/
    file: coverage.json
    name: coverage-cuda.json
    file-format: json
    file-type: pytest
    project: acme/demo
    job: unit
    deadline: 90s
when-changed: {paths: [lib/**, "!**/*.md"], regex: '^tests/'}
shards: {target: 10m, max: 3}
skip-drafts: true
skip-on-os: [windows, macos]
python: $PYTHON
env: {LEVEL: top, DATA: $WORKSPACE/data, VERSION: 1.10, HUB_TOKEN: not-to-be-shown}
prepend: {PYTHONPATH: [$WORKSPACE/lib], TOOLS: /opt/tools}
setup:
  - pip install -e .
  - run: make -j$JOBS
    name: Build the kernels
    env: {JOBS: 4}
    shell: bash -l
    working-directory: lib
    deadline: 10m
    retries: 2
require:
  gpus: 2
  torch-sees-gpus: false
  free-memory: 20GiB
  compute-capability: 8.0
  wait: 5m
  commands: [nvcc, mpiexec]
  versions: {python: 3, torch: "2.5", cuda: "12.4"}
  imports: [lib]
  symbols: ["lib:scale"]
  preset: transformer-engine
  timeout: 2m
  unmet: skip
visibility-variable: CUDA_VISIBLE_DEVICES
health-check: 45s
working-directory: tests
timeout: 150s
retries: 2
quarantine: [test_a.py::test_shaky, "*[fp8-*]"]
preload: [deepspeed]
workers: 3
gpus-per-worker: 0.5
too-few-gpus: fail
isolate: file
order: likely-failures
fork: false
max-restarts: 7
suites:
  unit: {pytest: '. -m "not slow"', args: --tb=short, deadline: 20m}
  ranks: {pytest: test_a.py, launcher: torchrun --nproc-per-node 2, coverage: false}
  files: {script: [check_*.py], args: --size '2 3'}
  launched-files: {script: check_1.py, launcher: mpiexec -n 3, shards: {count: 2}}
  qa: {run: bash qa.sh, resume: false}
  native: {run: bash native.sh, junit: [logs/*.xml], shard-by: test, workers: 2, max-gpus: 4}
