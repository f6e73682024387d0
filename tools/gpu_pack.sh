#!/usr/bin/env bash
# Packs the built library, the tests and the benchmark for a GPU machine that has no network.
# Usage: tools/gpu_pack.sh [FILE...]   Each FILE is added to the pack's data folder.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${BUILD:-build}
pack=$build/pack/headrace-gpu

rm -rf "$pack"
mkdir -p "$pack"/{bin,data,lib,python,tests} dist
install --strip "$build"/bin/{headrace_tests,gpu_steps} "$pack/bin"
find "$build/bin" -name 'ort_*' -o -name running_maximum | xargs install --strip -t "$pack/bin"
cp -P "$build"/lib/*.so* "$pack/lib"
cp -r "$build/python/headrace" python/native "$pack/python"
ln -sf libonnxruntime.so.1 "$pack/python/headrace/ort/libonnxruntime.so"
# The binding is built for other Pythons from python/native and these.
cp --parents src/{compat,base/os}/*.h "$pack"
cp "$build"/src/{compat,base/os,encoding}/libheadrace_*.a "$pack/lib"
cp --parents tools/{build_binding.sh,fold_skips.awk,gpu_pack_needs.txt} "$pack"
cp -r bench examples include pyproject.toml "$pack"
cp -r tests/python "$pack/tests"
rm -r "$pack/tests/python/tools" # These test the checkout.
install tools/gpu_pack_run.sh "$pack/run"
[ $# -eq 0 ] || cp "$@" "$pack/data"
# One for the stable ABI spares the GPU machine a build, unless its Python is older.
tools/setup.sh portable
if [ -d .venv/vulkan ]; then
  tools/bundle_shaderc.sh "$pack/python/headrace"
  # A machine that only computes may have a driver, but no loader.
  mkdir "$pack/loader"
  cp -L "$(c++ -print-file-name=libvulkan.so.1)" "$pack/loader"
fi
if [ -d .venv/python3.12 ]; then
  NANOBIND=$(.venv/bin/python -c 'import nanobind; print(nanobind.__path__[0])') \
    "$pack/tools/build_binding.sh" "$PWD/.venv/python3.12/bin/python"
fi

tar --exclude=__pycache__ -czf dist/headrace-gpu.tar.gz -C "$build/pack" headrace-gpu
du -h dist/headrace-gpu.tar.gz
echo "On the GPU machine: tar xf headrace-gpu.tar.gz && headrace-gpu/run"
