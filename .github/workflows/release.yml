name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  draft:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --notes "See CHANGELOG.md."

  build:
    needs: draft
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - run: >-
          docker run --rm --volume "$PWD:/source" --workdir /source rust:1.95-bookworm
          bash -ec 'apt-get update && apt-get install -y jq rpm &&
          git config --global safe.directory /source && packaging/build'
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          machine=$(uname -m)
          mkdir upload
          cp target/dist/*.deb target/dist/*.rpm upload
          cp target/dist/bootseal-agent "upload/bootseal-agent-$machine"
          tar -C target/dist -czf "upload/bootseal-$machine.tar.gz" bootseal man completions
          (cd upload && sha256sum -- *) >"SHA256SUMS-$machine"
          gh release upload "$GITHUB_REF_NAME" upload/* "SHA256SUMS-$machine"
