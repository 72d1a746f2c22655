# For other repositories to call: a job for each suite of their gpu-test.yml, in their container.
# It takes the inputs of FlagOS TransformerEngine's common unit-test workflow. See docs/guides/migrating.md.
name: Unit tests

on:
  workflow_call:
    inputs:
      platform:
        description: The entry of `platforms` to apply. `cuda` also gets the submodules.
        type: string
        required: true
      device:
        description: A label for the device.
        type: string
        required: true
      image:
        description: The container's image, which the runner must already have.
        type: string
        required: true
      runs_on:
        description: The runner's labels, as JSON.
        type: string
        required: true
      container_volumes:
        description: The container's volumes, as a JSON list.
        type: string
        required: true
      container_options:
        description: Further options of `docker create`.
        type: string
        required: true
      setup_script:
        description: The path of a bash script to run first, outside conda.
        type: string
        required: false
        default: ""
      build_env:
        description: Variables to set, as a JSON object.
        type: string
        required: false
        default: "{}"
      suites:
        description: The suites, as a JSON list. Each gets a job.
        type: string
        required: false
        default: '["pytorch_debug", "pytorch_unittest", "pytorch_distributed_unittest"]'
    secrets:
      FLAGCICD_USER_ID:
        description: For `upload.flagcicd`.
        required: false

jobs:
  unit_test:
    name: unit-${{ inputs.device }}-${{ matrix.suite }}
    strategy:
      fail-fast: false
      matrix:
        suite: ${{ fromJSON(inputs.suites) }}
    runs-on: ${{ fromJSON(inputs.runs_on) }}
    container:
      image: ${{ inputs.image }}
      options: --pull never ${{ inputs.container_options }}
      volumes: ${{ fromJSON(inputs.container_volumes) }}
    steps:
      - uses: org/gpu-test-action@v1
        env:
          # For the names of uploads, which no two jobs may share.
          JOB_LABEL: ${{ inputs.platform }}-${{ inputs.device }}-${{ matrix.suite }}
          FLAGCICD_USER_ID: ${{ secrets.FLAGCICD_USER_ID }}
        with:
          checkout: true
          fetch-depth: 0
          submodules: ${{ inputs.platform == 'cuda' && 'recursive' || '' }}
          platform: ${{ inputs.platform }}
          device: ${{ inputs.device }}
          setup-script: ${{ inputs.setup_script }}
          env-json: ${{ inputs.build_env }}
          suites: ${{ matrix.suite }}
