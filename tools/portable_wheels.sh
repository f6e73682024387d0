#!/usr/bin/env bash
# Builds the manylinux wheels, after `tools/setup.sh build portable`. They share one build folder,
# so that only the binding is compiled for each Python.
#
#   tools/portable_wheels.sh FOLDER
set -euo pipefail
wheels=$(realpath -m "$1")
cd "$(dirname "$0")/.."

glibc=$PWD/.venv/glibc-2.28/x86_64-conda-linux-gnu/sysroot
if [ "$(uname -m)" != x86_64 ] || [ ! -d "$glibc" ]; then
  echo "The portable wheels need x86-64, and micromamba, mamba or conda." >&2
  exit 1
fi

unchecked=$(mktemp -d)
trap 'rm -r "$unchecked"' EXIT
for python in .venv/python3.*/bin/python; do
  "$python" -m pip wheel --no-deps --wheel-dir "$unchecked" . \
    --config-settings build-dir=build-portable --config-settings cmake.define.HEADRACE_GLIBC="$glibc"
done
# This tags each wheel, and refuses one that needs more of the system than the tag allows.
PATH=$PWD/.venv/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
  --wheel-dir "$unchecked/tagged" "$unchecked"/*.whl

# The shader compiler needs GCC 11's libstdc++, which only Vulkan's users must therefore have.
mkdir -p "$wheels"
for wheel in "$unchecked"/tagged/*.whl; do
  folder=$(mktemp -d -p "$unchecked")
  .venv/bin/python -m wheel unpack --dest "$folder" "$wheel"
  tools/bundle_shaderc.sh "$folder"/*/headrace
  .venv/bin/python -m wheel pack --dest-dir "$wheels" "$folder"/*
done
