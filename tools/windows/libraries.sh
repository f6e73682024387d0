#!/usr/bin/env bash
# Cross-compiles the named libraries from Debian's sources, as archives in .venv/windows/libraries.
# Each comes after those that it uses. One that is already there is skipped.
#
#   tools/windows/libraries.sh zlib minizip
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
home=$(realpath "$root/.venv")/windows
prefix=$home/libraries
cross=$home/compiler/bin/x86_64-w64-mingw32-
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# apt gets settings of its own, since a system seldom lists sources.
apt_with_sources() {
  local folder=$home/apt release
  local options=(-qq -o Dir::Etc="$folder" -o Dir::State::lists="$folder/lists"
    -o Dir::Cache="$folder/cache")
  if [ ! -e "$folder/.updated" ]; then
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mkdir -p "$folder"/{lists/partial,cache/archives/partial,preferences.d}
    printf 'deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s main\n' \
      "http://deb.debian.org/debian $release" \
      "http://deb.debian.org/debian-security $release-security" >"$folder/sources.list"
    apt-get "${options[@]}" update
    touch "$folder/.updated"
  fi
  apt-get "${options[@]}" "$@"
}

# archive NAME FLAGS SOURCE...: for a library that needs no configuring.
archive() {
  mkdir "objects-$1"
  # shellcheck disable=SC2086 # The flags are meant to be split.
  printf '%s\0' "${@:3}" |
    xargs -0 -P "$jobs" -I {} bash -c '"${@:3}" -c "$2" -o "$1/${2##*/}.o"' - "objects-$1" {} \
      "${cross}gcc" -I"$prefix/include" $2
  "${cross}ar" rcs "$prefix/lib/lib$1.a" "objects-$1"/*.o
}

with_cmake() {
  cmake -S . -B for-windows -G Ninja --toolchain "$root/cmake/windows.cmake" \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR:PATH=lib -DBUILD_SHARED_LIBS=OFF \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE='-O2 -DNDEBUG' "$@"
  cmake --build for-windows --parallel "$jobs" --target install
}

build_zlib() {
  archive z '-O2 -DHAVE_UNISTD_H' ./*.c
  cp zlib.h zconf.h "$prefix/include"
}

build_minizip() {
  archive minizip '-O2 -DNOCRYPT -DNOUNCRYPT' ioapi.c unzip.c zip.c
  install -D -t "$prefix/include/minizip" ./*.h
}

build_pcre2() { with_cmake -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF; }

build_libjpeg-turbo() { with_cmake -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF; }

build_libwebp() {
  archive webp '-O2 -DNDEBUG -I.' src/{dec,dsp,utils}/*.c
  archive webpdemux '-O2 -DNDEBUG -I.' src/demux/*.c
  install -D -t "$prefix/include/webp" src/webp/*.h
}

build_xz-utils() { with_cmake -DBUILD_TESTING=OFF; }

build_libzstd() {
  archive zstd '-O1 -DZSTD_DISABLE_ASM -DZSTD_NO_INLINE' lib/{common,compress,decompress}/*.c
  cp lib/zstd*.h "$prefix/include"
}

build_tiff() {
  with_cmake -Dtiff-{tools,tests,contrib,docs}=OFF -D{cxx,webp}=OFF -DCMAKE_C_FLAGS=-DLZMA_API_STATIC
}

build_googletest() {
  local flags='-O1 -std=c++20 -Igoogletest -Igoogletest/include -Igooglemock -Igooglemock/include'
  archive gtest "$flags" googletest/src/gtest-all.cc
  archive gtest_main "$flags" googletest/src/gtest_main.cc
  archive gmock "$flags" googlemock/src/gmock-all.cc
  cp -r googletest/include/gtest googlemock/include/gmock "$prefix/include"
}

# Only configurations pass through it, so it is built for a short build.
build_protobuf() {
  with_cmake -Dprotobuf_{BUILD_TESTS,BUILD_PROTOC_BINARIES,WITH_ZLIB}=OFF \
    -DCMAKE_CXX_FLAGS_RELEASE='-Og -DNDEBUG' -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
}

build_openssl() {
  ./Configure mingw64 --cross-compile-prefix="$cross" --prefix="$prefix" --libdir=lib -O1 \
    no-{shared,module,tests,engine,legacy,autoload-config,cmp,cms,ct,ts,srp}
  make -j "$jobs" install_dev
}

mkdir -p "$prefix"/{include,lib}
for name; do
  [ ! -e "$prefix/.$name" ] || continue
  echo "Building $name for Windows"
  folder=$home/sources/$name
  rm -rf "$folder" && mkdir -p "$folder"
  # Not in a condition, where errors would no longer stop the subshell.
  trap 'tail -n 30 "$folder.log" >&2' ERR
  (
    cd "$folder"
    apt_with_sources source --only-source "$name"
    cd ./*/
    "build_$name"
  ) >"$folder.log" 2>&1
  rm -rf "$folder"
  touch "$prefix/.$name"
done
