#!/bin/sh
# Writes requirements.lock, the image's dependencies, from setup.cfg. Needs uv. Pass --upgrade for the newest versions.
set -eu
cd "$(dirname "$0")/.."

# setuptools only builds the package; the Dockerfile removes it again.
echo setuptools | uv pip compile setup.cfg - --extra cel --python-version 3.11 --universal --generate-hashes \
  --no-annotate --custom-compile-command dev/lock_image.sh --quiet --output-file requirements.lock "$@"
