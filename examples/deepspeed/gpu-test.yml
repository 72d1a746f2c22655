# There is no conftest.py: these keys and the base classes of `gpu_test.deepspeed` do its work.
env:
  PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION: python
prepend:
  PYTHONPATH: [$WORKSPACE/src]
preload: [deepspeed] # it is imported once, and every rank is a fork of that process
suites:
  unit:
    pytest: tests
    timeout: 10m
    gpus-per-worker: 1 # each test gets a GPU for each of its ranks, and tests run side by side
