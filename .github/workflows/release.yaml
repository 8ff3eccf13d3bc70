# CONTRIBUTING.md names the variable and the secrets that this needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install -y buildah qemu-user-static
      - run: make dist REGISTRY="$REGISTRY"
      - name: Check that the tag names this version
        run: ls "dist/csr-approver-${GITHUB_REF_NAME#v}.tgz"
      - name: Log in, for buildah and Helm
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          printenv PASSWORD | docker login --username "$USERNAME" --password-stdin "${REGISTRY%%/*}"
      - run: make publish REGISTRY="$REGISTRY" PLATFORMS=linux/amd64,linux/arm64
      - run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
