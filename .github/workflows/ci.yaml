name: CI

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests use Debian 12's containerd, runc and CNI plugins, in namespaces that they make themselves.
    container:
      image: debian:12
      options: --privileged
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git make python3-venv
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # The upgrade test builds the last release from its commit.
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
