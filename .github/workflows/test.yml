name: test

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # `recordings` is not here: its files are not part of the project.
        # Nor is `external-ca`, whose nodes need a host with cgroup v1.
        steps: [lint unit handoff advisories, boot-all, vm, sdk guide desktop, terraform, packages, kubernetes, cluster-api, ignition trial]
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
          # Two suites build the first release's programs from its commit.
          fetch-depth: 0
      - run: conda create --yes --prefix "$RUNNER_TEMP/mamba" --override-channels -c conda-forge micromamba
      # The suites boot containers, and need Debian 12 as their host.
      - env:
          STEPS: ${{ matrix.steps }}
        run: >-
          docker run --rm --privileged --cgroupns=host --env STEPS
          --volume "$PWD:/source:ro" --volume "$RUNNER_TEMP:$RUNNER_TEMP"
          --volume "$RUNNER_TEMP/cache:/var/cache/bootseal-tests" --env "MAMBA=$RUNNER_TEMP/mamba/bin"
          rust:1.100-bookworm
          bash -c 'cp -r /source /build && PATH=$PATH:$MAMBA /build/.ci/run $STEPS'
