# `scripts/demo` runs this project. Three of its tests go wrong on purpose.
suites:
  unit:
    pytest: tests
    timeout: 3s # for each test
    retries: 1 # in a new process; a test that then passes is reported as flaky
    workers: 2
    isolate: file # no test file sees what another one did to its process
    env:
      BATCH_SIZE: "4"
