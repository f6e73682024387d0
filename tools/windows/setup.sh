#!/usr/bin/env bash
# Installs into .venv/windows what is missing for each named group. The Makefile calls this.
#
#   tools/windows/setup.sh compiler build test
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p .venv/windows
home=$(realpath .venv)/windows

install_debian() {
  local sudo=()
  ! dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | grep -qvx installed && return
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# from_conda_forge FOLDER PLATFORM PACKAGE...
from_conda_forge() {
  local conda
  [ ! -s "$home/$1/conda-meta/history" ] || return 0
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  [ -n "$conda" ] || { echo "Building for Windows needs micromamba, mamba or conda." >&2 && exit 1; }
  CONDA_OVERRIDE_WIN=10 "$conda" create --quiet --yes --prefix "$home/$1" --platform "$2" \
    -c conda-forge "${@:3}"
}

# windows_wheels NAME FOLDER PACKAGE...
windows_wheels() {
  [ ! -e "$home/.$1" ] || return 0
  .venv/bin/python -m pip install --quiet --no-compile --no-warn-conflicts --upgrade \
    --platform win_amd64 --python-version 3.12 --only-binary :all: --target "$home/$2" "${@:3}"
  touch "$home/.$1"
}

# Debian 12's MinGW links the C runtime of 1998, whose heap and locale no other program shares.
install_compiler() { from_conda_forge compiler linux-64 gxx_impl_win-64=14; }

install_build() {
  local header
  install_compiler
  install_debian dpkg-dev make nasm perl
  from_conda_forge python win-64 python=3.12
  tools/windows/libraries.sh zlib minizip pcre2 libjpeg-turbo libwebp xz-utils libzstd tiff \
    protobuf openssl
  # Libraries of headers alone are the system's own.
  for header in boost CLI fmt hwy protozero shaderc stb vk_video vulkan xxhash.h; do
    ln -sfn "/usr/include/$header" "$home/libraries/include/$header"
  done
  # Debian 12's RapidJSON has an unused operator that cannot compile, and GCC 14 looks at it.
  if [ ! -d "$home/libraries/include/rapidjson" ]; then
    cp -r /usr/include/rapidjson "$home/libraries/include"
    sed -i '/GenericStringRef& operator=.*length = rhs.length/d' "$home/libraries/include/rapidjson/document.h"
  fi
  [ -d "$home/packing" ] ||
    .venv/bin/python -m pip install --quiet --target "$home/packing" scikit-build-core wheel
}

install_test() {
  install_debian wine wine64 xauth xvfb
  tools/windows/libraries.sh googletest
  # The conformance cases' casts are computed by ml_dtypes, and later ones no longer wrap to 4 bits.
  windows_wheels test python/Lib/site-packages \
    colorama 'ml_dtypes<0.6' numpy onnx onnxruntime pillow pip pytest
  windows_wheels nvrtc nvrtc 'nvidia-cuda-nvrtc==13.0.*'
  [ -e "$home/wine/system.reg" ] || tools/windows/wine.sh winecfg -v win10 2>/dev/null
}

for group; do "install_$group"; done
