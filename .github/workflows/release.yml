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
          docker run --rm --volume "$PWD:/source" --workdir /source rust:1.100-bookworm
          bash -ec 'apt-get update && apt-get install -y jq zip rpm umoci &&
          git config --global safe.directory /source && packaging/build &&
          packaging/build-image bootseal &&
          tar -C target/images/bootseal-* -cf target/dist/image.tar .'
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          machine=$(uname -m)
          mkdir upload
          cp target/dist/*.deb target/dist/*.rpm target/dist/*.zip upload
          [ "$machine" != x86_64 ] || cp target/dist/*_manifest.json upload
          cp target/dist/bootseal-agent "upload/bootseal-agent-$machine"
          cp target/dist/image.tar "upload/bootseal-$machine.oci.tar"
          tar -C target/dist -czf "upload/bootseal-$machine.tar.gz" bootseal man completions
          (cd upload && sha256sum -- *) >"SHA256SUMS-$machine"
          gh release upload "$GITHUB_REF_NAME" upload/* "SHA256SUMS-$machine"

  desktop:
    needs: draft
    strategy:
      matrix:
        include:
          - { runner: windows-2025, system: windows-x86_64, program: bootseal.exe, platform: windows_amd64 }
          - { runner: macos-15, system: macos-aarch64, program: bootseal, platform: darwin_arm64 }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - run: |
          rustup toolchain install 1.100 --profile minimal
          cargo +1.100 build --locked --release --no-default-features --features cli,terraform
          target/release/bootseal demo
      - env:
          GH_TOKEN: ${{ github.token }}
          SYSTEM: ${{ matrix.system }}
          PROGRAM: ${{ matrix.program }}
          PLATFORM: ${{ matrix.platform }}
        run: |
          tar -C target/release -czf "bootseal-$SYSTEM.tar.gz" "$PROGRAM"
          archive=terraform-provider-bootseal_${GITHUB_REF_NAME#v}_$PLATFORM.zip
          (cd target/release && 7z a "../../$archive" "terraform-provider-$PROGRAM")
          openssl dgst -sha256 -r "bootseal-$SYSTEM.tar.gz" "$archive" >"SHA256SUMS-$SYSTEM"
          gh release upload "$GITHUB_REF_NAME" "bootseal-$SYSTEM.tar.gz" "$archive" "SHA256SUMS-$SYSTEM"
