#!/usr/bin/env bash
# Builds fuzz targets with libFuzzer, AddressSanitizer, UBSan and libstdc++'s bounds checks.
#
#   tests/fuzz/build.sh FOLDER TARGET...
set -euo pipefail
folder=$1
shift
cmake -S "$(dirname "$0")/../.." -B "$folder" -G Ninja --log-level=WARNING \
  -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-D_GLIBCXX_ASSERTIONS -DHEADRACE_CUDA=OFF \
  -DHEADRACE_SANITIZE=fuzzer-no-link,address,undefined
cmake --build "$folder" --target "${@/#/fuzz_}"
