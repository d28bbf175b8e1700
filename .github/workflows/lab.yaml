name: Lab

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  lab:
    strategy:
      fail-fast: false
      matrix:
        command:
          # Each run tries other VMs. Its log has the seed.
          - scripts/lab migration --seed "$GITHUB_RUN_NUMBER"
          - scripts/lab migration --short --wrong-verdict || status=$?; test "${status:-0}" = 1
          - scripts/lab maintain
          - scripts/lab chart
          - scripts/lab arm64
          - cargo build --locked && scripts/check-packages target/debug/hostcap
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The chart lab upgrades from an earlier commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$PWD" && scripts/install-tools
      - run: ${{ matrix.command }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ strategy.job-index }}
          path: |
            /tmp/hostcap-lab-*/*.log
            /tmp/hostcap-lab-*/*.txt
            /tmp/hostcap-lab-*/fleet
