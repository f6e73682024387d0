if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # g++ 12 raises these falsely inside std::string and std::optional (its bugs 105651 and 80635).
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # Later ones raise these falsely, for any temporary argument and inside std::copy.
    add_compile_options(-Wno-dangling-reference -Wno-array-bounds -Wno-stringop-overflow
                        -Wno-stringop-overread)
  endif()
endif()
if(HEADRACE_WERROR)
  add_compile_options(-Werror)
endif()
if(HEADRACE_SANITIZE)
  # Instrumented code takes four times as long to compile at -O2 as at -Og.
  add_compile_options(-fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all -Og -g1)
  # At -Og, GCC 12 takes an empty temporary in fmt for an uninitialized value.
  add_compile_options(-Wno-error=uninitialized)
  add_link_options(-fsanitize=${HEADRACE_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # With paths made relative, a clone and pip's build find the objects of this one.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
if(WIN32)
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_SHARED_MODULE_PREFIX "")
  add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOGDI
                          "HEADRACE_API=__declspec(dllexport)")
  # g++ spills AVX registers to a stack that it aligns to only 16 bytes there (its bug 54412).
  add_compile_options(-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  # Nothing of the compiler's is needed where it runs.
  add_link_options(-static LINKER:--gc-sections LINKER:--strip-debug)
else()
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
  if(HAVE_MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

# headrace_layer(name USES ... [SOURCES ...] [EXCEPT regex]): the static library headrace_<name>,
# by default of every source in the folder.
function(headrace_layer name)
  cmake_parse_arguments(LAYER "" "EXCEPT" "SOURCES;USES" ${ARGN})
  if(NOT LAYER_SOURCES)
    file(GLOB_RECURSE LAYER_SOURCES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  endif()
  if(LAYER_EXCEPT)
    list(FILTER LAYER_SOURCES EXCLUDE REGEX ${LAYER_EXCEPT})
  endif()
  add_library(headrace_${name} STATIC ${LAYER_SOURCES})
  target_include_directories(headrace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                     ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM LAYER_USES PREPEND headrace_)
  target_link_libraries(headrace_${name} PUBLIC ${LAYER_USES})
endfunction()
