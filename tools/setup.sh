#!/usr/bin/env bash
# Installs what is missing for each named group: Debian packages, and into .venv the Python
# packages that pyproject.toml lists under the same name. The Makefile calls this.
#
#   tools/setup.sh build demo test lint torch
set -euo pipefail
cd "$(dirname "$0")/.."

boost=libboost-dev
if grep -qs bookworm /etc/os-release; then boost=libboost1.81-dev; fi # Its default is 1.74.

declare -A debian_packages=(
  [build]="g++ cmake ninja-build ccache mold libfmt-dev libxxhash-dev libprotozero-dev libhwy-dev
           libcli11-dev rapidjson-dev libminizip-dev zlib1g-dev libgtest-dev libgmock-dev
           libpcre2-dev libstb-dev libjpeg-dev libwebp-dev
           libtiff-dev libdeflate-dev liblzma-dev libzstd-dev
           $boost libgrpc++-dev libprotobuf-dev protobuf-compiler libabsl-dev libre2-dev
           libc-ares-dev libssl-dev libvulkan-dev libshaderc-dev"
  [test]="libvulkan1 pkg-config openssl"
  [fuzz]="clang-19 libclang-rt-19-dev llvm-19"
  [bench]="wrk"
  [bindings]="esbuild"
  [old_system]="debootstrap bubblewrap"
  [radv]="libelf1 libllvm15 libwayland-client0 libx11-xcb1 libxcb-dri3-0 libxcb-present0
          libxcb-randr0 libxcb-shm0 libxcb-sync1 libxcb-xfixes0 libxshmfence1"
  [scale]="haproxy"
  [neon]="g++-aarch64-linux-gnu qemu-user"
  [lint]="clang-format-19 clang-tidy-22"
)

install_debian() {
  local package missing=() sudo=()
  if ! command -v apt-get >/dev/null; then
    [ $# = 0 ] || echo "There is no apt-get, so these are assumed to be installed: $*" >&2
    return
  fi
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} != 0 ] || return 0
  echo "Installing ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  # One broken source among several need not stop the installation.
  "${sudo[@]}" apt-get update -qq || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
}

python_can_build() {
  python3 -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

create_venv() {
  [ ! -e .venv/.created ] || return 0
  python_can_build || install_debian python3-dev python3-venv
  python3 -m venv .venv
  .venv/bin/python -m pip install --quiet 'pip>=25.1' # The first to read dependency groups.
  touch .venv/.created
}

install_python() {
  [ ! ".venv/.$1" -nt pyproject.toml ] || return 0
  echo "Installing the Python packages for '$1' into .venv"
  .venv/bin/python -m pip install --quiet --group "$1"
  touch ".venv/.$1"
}

# from_conda_forge FOLDER WHAT PACKAGE...: installs into .venv/FOLDER what the tests of WHAT need.
from_conda_forge() {
  local conda
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  if [ -z "$conda" ]; then
    echo "There is no micromamba, mamba or conda, so $2 will not be tested." >&2
    return
  fi
  "$conda" create --quiet --yes --prefix "$PWD/.venv/$1" -c conda-forge "${@:3}"
}

# ONNX Runtime's headers and C library, which the tests of the stand-in are built against.
install_onnxruntime_cpp() {
  [ -e .venv/onnxruntime-cpp/lib/libonnxruntime.so ] ||
    from_conda_forge onnxruntime-cpp "the C library" 'onnxruntime-cpp=1.24.*=*cpu'
}

# A Vulkan device in software, the validation layers, and a shaderc that knows cooperative matrices.
install_vulkan_tools() {
  [ -e .venv/vulkan/lib/libshaderc.so.1 ] && return
  from_conda_forge vulkan "Vulkan" mesa-lavapipe shaderc vulkan-validation-layers
  # The layer's manifest expects its library on the loader's path.
  [ ! -d .venv/vulkan ] ||
    sed -i 's|"libVkLayer|"../../../lib/libVkLayer|' .venv/vulkan/share/vulkan/explicit_layer.d/*.json
}

# NVIDIA's wheel needs a later glibc and libstdc++ than Debian 12's, so it gets its own.
install_perf_analyzer() {
  local home glibc
  home=$(realpath .venv)/perf_analyzer
  [ ! -e .venv/bin/perf_analyzer ] && [ "$(uname -m)" = x86_64 ] || return 0
  from_conda_forge perf_analyzer perf_analyzer sysroot_linux-64=2.39 libstdcxx
  glibc=$home/x86_64-conda-linux-gnu/sysroot/lib64
  [ -d "$glibc" ] || return 0
  .venv/bin/python -m pip install --quiet --no-deps --platform manylinux_2_38_x86_64 \
    --target "$home/wheel" perf-analyzer
  printf '#!/bin/bash\nexec %q --library-path %q %q "$@"\n' "$glibc/ld-linux-x86-64.so.2" \
    "$glibc:$home/lib:/usr/lib/x86_64-linux-gnu" "$home/wheel/perf_analyzer/bin/perf_analyzer" |
    install /dev/stdin .venv/bin/perf_analyzer
}

# The glibc that the portable wheels are linked against, and each Python that needs a wheel.
install_portable_tools() {
  local version
  [ -d .venv/glibc-2.28 ] || from_conda_forge glibc-2.28 "older systems" sysroot_linux-64=2.28
  for version in 3.10 3.11 3.12; do
    [ -d .venv/python$version ] ||
      from_conda_forge python$version "Python $version" python=$version pip
  done
}

# An older Debian to try the portable wheels in, and a Python newer than any that built them.
install_old_system() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  [ -d .venv/python3.14 ] || from_conda_forge python3.14 "Python 3.14" python=3.14 pip
  [ -e .venv/debian-11/.created ] && return
  "${sudo[@]}" debootstrap --variant=minbase bullseye .venv/debian-11 >/dev/null
  "${sudo[@]}" touch .venv/debian-11/.created
}

# apt_from FOLDER SOURCE ARGUMENT...: runs apt-get in FOLDER, with that source and settings of its own.
apt_from() {
  local options=(-qq -o Dir::Etc="$1" -o Dir::State::lists="$1/lists" -o Dir::Cache="$1/cache")
  mkdir -p "$1"/{lists,cache/archives}/partial "$1/preferences.d"
  echo "${2%% *} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "http://deb.debian.org/debian ${2#* } main" >"$1/sources.list"
  apt-get "${options[@]}" update
  (cd "$1" && apt-get "${options[@]}" "${@:3}")
}

# AMD's driver in Mesa 25, the first of Debian's with cooperative matrices. It is only unpacked, so
# that it does not become one of the system's drivers.
install_radv() {
  local home package
  home=$(realpath .venv)/radv
  [ ! -d "$home/usr" ] || return 0
  apt_from "$home/apt" 'deb bookworm-backports' -t bookworm-backports download \
    mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
  for package in "$home"/apt/*.deb; do dpkg -x "$package" "$home"; done
}

# Debian 13's source of ONNX Runtime holds its bindings.
install_bindings() {
  local home
  [ -d .venv/languages ] || from_conda_forge languages "the bindings" dotnet-sdk nodejs openjdk
  home=$(realpath .venv)/onnxruntime-source
  [ ! -d "$home/js" ] || return 0
  apt_from "$home/apt" 'deb-src trixie' source --download-only onnxruntime node-addon-api
  tar -xf "$home"/apt/node-addon-api*.orig.tar.* -C "$home" --strip-components=1 --wildcards '*/napi*.h'
  tar -xf "$home"/apt/onnxruntime*.orig.tar.* -C "$home" --strip-components=1 --wildcards \
    --no-wildcards-match-slash '*/include' '*/java' '*/csharp' '*/js'
}

has_cuda_toolkit() {
  [ -e "${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/include/nvrtc.h" ]
}

for group; do
  # shellcheck disable=SC2086 # The list is meant to be split.
  install_debian ${debian_packages[$group]:-}
  create_venv
  install_python "$group"
  if [ "$group" = build ] && ! has_cuda_toolkit; then install_python cuda; fi
  if [ "$group" = test ]; then install_onnxruntime_cpp; fi
  if [ "$group" = test ] || [ "$group" = portable ]; then install_vulkan_tools; fi
  if [ "$group" = portable ]; then install_portable_tools; fi
  if [ "$group" = radv ]; then install_radv; fi
  if [ "$group" = old_system ]; then install_old_system; fi
  if [ "$group" = bindings ]; then install_bindings; fi
  if [ "$group" = server ]; then install_perf_analyzer; fi
done
