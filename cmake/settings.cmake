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
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  add_link_options(-fuse-ld=mold)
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
