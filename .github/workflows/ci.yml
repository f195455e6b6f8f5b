name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: scripts/requirements-dev.txt
      - name: Install a real S3 server
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: --channel conda-forge seaweedfs=4.09
      - run: echo "$MAMBA_ROOT_PREFIX/envs/tools/bin" >> "$GITHUB_PATH"
      - run: make lint
      - run: make test ARGS=--forbid-skips
      - run: make test-slow ARGS=--forbid-skips
      - run: make demo
