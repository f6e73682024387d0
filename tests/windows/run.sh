#!/usr/bin/env bash
# Runs the Windows build's tests under wine, for `make test-windows`. With no names, it runs all.
#
#   tests/windows/run.sh [cpp] [package] [conformance] [windows] [server] [vulkan]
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

# Wine passes Vulkan on to lavapipe, but only if it has a display.
test_vulkan() (
  tools=$PWD/.venv/vulkan
  export HEADRACE_SHADERC_DIR=$WINDOWS_BUILD/shaderc VK_ADD_DRIVER_FILES=$tools/share/vulkan/icd.d
  export LD_LIBRARY_PATH=$tools/lib HEADRACE_CACHE_DIR=$HEADRACE_SHADERC_DIR/cache
  mkdir -p "$HEADRACE_SHADERC_DIR"
  .venv/windows/compiler/bin/x86_64-w64-mingw32-g++ -std=c++20 -shared -static -s \
    -I.venv/windows/libraries/include -DSHADERC_{SHAREDLIB,IMPLEMENTATION} \
    -DGLSLC="\"$tools/bin/glslc\"" -DKERNELS="\"$PWD/src/vulkan/kernels\"" \
    tests/windows/shaderc.cpp -o "$HEADRACE_SHADERC_DIR/shaderc.dll"
  # Wine's services keep the display that they started with.
  WINEPREFIX=$(realpath .venv)/windows/wine wineserver --wait
  xvfb-run --auto-servernum bash -euo pipefail -c '
    tools/windows/wine.sh "$WINDOWS_BUILD/python/headrace/headrace.exe" info | grep "^vulkan:0"
    tools/windows/wine.sh "$WINDOWS_BUILD/bin/headrace_tests.exe" --gtest_brief=1 --gtest_filter="$0"' \
    "${VULKAN_TESTS:-Vulkan*:*Lifetime*vulkan:*Running*vulkan}"
)

test_windows() { .venv/bin/python -m pytest --quiet tests/windows; }

test_server() {
  HEADRACE_COMMAND=$PWD/tests/windows/headrace.sh PYTHONPATH=$PYTHONPATH:$plugins \
    .venv/bin/python -m pytest --quiet -p without_grpc -k 'not (grpc or cuda or vulkan)' \
    tests/python/server/test_{bad_input,batch_axis,batching,configuration,ensembles,on_demand}.py \
    tests/python/server/test_{operations,protocol,repository,sequence_batching,tracing}.py
}

[ $# != 0 ] || set -- cpp package conformance windows server vulkan
for name; do "test_$name"; done
