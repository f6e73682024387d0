#!/usr/bin/env bash
# Installs the package into a clean environment and uses it there, away from the checkout.
#
#   tests/install.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
unset PYTHONPATH

"$1" -m venv "$folder/venv"
cd "$folder"
venv/bin/pip install --quiet "$checkout"
cp -r "$checkout/examples/digits" .
venv/bin/headrace info | tee info.txt
if grep -q 'built without CUDA' info.txt; then exit 1; fi
venv/bin/headrace run digits/digits.onnx | grep '^output *probabilities'
venv/bin/python digits/classify.py | grep 'correct'
