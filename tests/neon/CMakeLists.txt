# The CPU back end and its tests alone, cross-compiled for 64-bit Arm: `make test-neon`.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(headrace_neon LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
include(${PROJECT_SOURCE_DIR}/cmake/settings.cmake)
find_package(Threads REQUIRED)
# These layers use only libraries of headers, which Debian's cross-compiler shares with the host's.
foreach(layer encoding base ir passes plan cpu gpu cuda vulkan)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/${layer} ${layer})
endforeach()
# They do little work, and compile sooner so.
target_compile_options(headrace_passes PRIVATE -O0)
target_compile_options(headrace_plan PRIVATE -O0)

set(tests ${PROJECT_SOURCE_DIR}/tests/cpp)
set(gtest /usr/src/googletest/googletest)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${tests}/backend/*.cpp ${tests}/cpu/*.cpp)
list(APPEND sources ${tests}/base/thread_pool_test.cpp ${tests}/base/linux/thread_pool_test.cpp
     ${tests}/system/linux/system.cpp)
foreach(name compare data graph layers runner vulkan)
  list(APPEND sources ${tests}/support/${name}.cpp)
endforeach()
add_executable(neon_tests ${sources} ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
target_include_directories(neon_tests PRIVATE ${tests} ${gtest})
target_compile_options(neon_tests PRIVATE -O0)
set_source_files_properties(${tests}/support/compare.cpp ${tests}/support/data.cpp
                            PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(neon_tests PRIVATE headrace_cpu headrace_cuda headrace_vulkan headrace_passes)
