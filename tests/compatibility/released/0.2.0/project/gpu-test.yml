history: history.json
shards: 2
retries: 1
quarantine: ["*::test_quarantined"]
coverage: {source: [lib], branch: true, reports: [json], fail-under: 70}
cache: {path: wheels, key-files: [requirements.txt], key: py312}
env: {FACTOR: 3}
setup: mkdir -p "$WORKSPACE/build"
suites:
  unit: {pytest: tests -p no:cacheprovider, timeout: 1m}
