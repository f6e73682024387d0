#!/usr/bin/env bash
# Runs the Windows build's tests under wine, for `make test-windows`. With no names, it runs all.
#
#   tests/windows/run.sh [cpp] [package] [conformance] [windows] [server]
set -euo pipefail
cd "$(dirname "$0")/../.."
export WINDOWS_BUILD=${WINDOWS_BUILD:-$PWD/build-windows}
plugins=$PWD/tests/windows/plugin

# Under wine, Python starts only if its standard streams are pipes.
wine() { : | tools/windows/wine.sh "$@" 2>&1 | tr -d '\r'; }

windows_pytest() {
  PYTHONUTF8=1 PYTHONPATH="$WINDOWS_BUILD/python;$plugins" wine python -m pytest --quiet \
    -p on_wine -p no:cacheprovider -k 'not cuda and not vulkan' "$@"
}

test_cpp() { wine "$WINDOWS_BUILD/bin/headrace_tests.exe" --gtest_brief=1 --gtest_shuffle; }

test_package() { windows_pytest tests/python/{command,onnxruntime_api,package}; }

test_conformance() { windows_pytest tests/python/operators/test_{node_cases,strings}.py; }

test_windows() { .venv/bin/python -m pytest --quiet tests/windows; }

test_server() {
  HEADRACE_COMMAND=$PWD/tests/windows/headrace.sh PYTHONPATH=$PYTHONPATH:$plugins \
    .venv/bin/python -m pytest --quiet -p without_grpc -k 'not (grpc or cuda or vulkan)' \
    tests/python/server/test_{bad_input,batch_axis,batching,ensembles,protocol,sequence_batching}.py
}

[ $# != 0 ] || set -- cpp package conformance windows server
for name; do "test_$name"; done
