#!/usr/bin/env bash
# Builds the Python binding within the GPU pack. From Python 3.12 on it uses the stable ABI.
#
#   [NANOBIND=FOLDER] tools/build_binding.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1

nanobind=${NANOBIND:-$("$python" -c 'import nanobind; print(nanobind.__path__[0])')}
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
version=$(python/headrace/headrace --version | grep -o '[0-9][0-9.]*')
flags=(-std=c++20 -O2 -DNDEBUG -fPIC -fvisibility=hidden -fno-strict-aliasing
  -DHEADRACE_VERSION="\"$version\"" -Iinclude -Isrc -I"$headers" -I"$nanobind/include"
  -I"$nanobind/ext/robin_map/include")
if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
  suffix=.abi3.so
  flags+=(-DPy_LIMITED_API=0x030C0000)
else
  suffix=$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
fi

objects=$(mktemp -d)
trap 'rm -r "$objects"' EXIT
for source in "$nanobind/src/nb_combined.cpp" python/native/*.cpp; do
  $(command -v ccache) c++ "${flags[@]}" -c "$source" -o "$objects/${source##*/}.o"
done
c++ -shared -s "$objects"/*.o lib/libheadrace_{compat,os,encoding}.a -pthread -ldl \
  -Lpython/headrace -lheadrace -Wl,-rpath,\$ORIGIN -o "python/headrace/_native$suffix"
