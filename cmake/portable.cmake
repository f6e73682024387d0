# With HEADRACE_GLIBC, the same objects are linked so that they run on glibc 2.28 and any libstdc++.
# A symbol that 2.28 lacks, and old_glibc.cpp too, fails the link.

# Every build knows of this, so that clang-tidy checks it.
add_library(headrace_old_glibc STATIC EXCLUDE_FROM_ALL python/portable/old_glibc.cpp)
if(NOT HEADRACE_GLIBC)
  return()
endif()

# Other linkers would need the archive to be named again after libstdc++.
require(mold mold "${HAVE_MOLD}")
link_libraries($<BUILD_INTERFACE:headrace_old_glibc> -pthread dl rt)
add_link_options(
  --sysroot=${HEADRACE_GLIBC} -B${HEADRACE_GLIBC}/usr/lib64 -L${HEADRACE_GLIBC}/usr/lib64
  -static-libstdc++ -s LINKER:--as-needed
  # One archive each: mold 1.10 never finishes reading a list.
  LINKER:--exclude-libs=libstdc++.a LINKER:--exclude-libs=libheadrace_old_glibc.a)
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,-z,defs")
