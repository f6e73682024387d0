#!/usr/bin/env bash
# Packs a finished cross-build as a wheel, and as a zip file for programs without Python.
#
#   tools/windows/wheel.sh BUILD_DIR OUTPUT_DIR
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p "$2"
output=$(realpath "$2")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
export PYTHONPATH=.venv/windows/packing

cmake --install "$1" --component python --prefix "$stage" >/dev/null
.venv/windows/compiler/bin/x86_64-w64-mingw32-strip "$stage"/headrace/{*.dll,*.exe,ort/*.dll}
# pip would build it for the Python that runs here, so its back end writes only the metadata.
metadata=$(.venv/bin/python -c 'import sys, scikit_build_core.build as backend
print(backend.prepare_metadata_for_build_wheel(sys.argv[1]))' "$stage" | tail -n 1)
printf '%s\n' 'Wheel-Version: 1.0' 'Generator: headrace' 'Root-Is-Purelib: false' \
  'Tag: cp312-abi3-win_amd64' >"$stage/$metadata/WHEEL"
.venv/bin/python -m wheel pack --dest-dir "$output" "$stage"

cd "$stage"
cmake -E tar cf "$output/${metadata%.dist-info}-windows-x64.zip" --format=zip \
  headrace/{headrace.exe,headrace.dll,ort/*.dll,include,licenses}
