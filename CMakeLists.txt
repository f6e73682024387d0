cmake_minimum_required(VERSION 3.22)
project(headrace VERSION 0.1.0 LANGUAGES CXX)

option(HEADRACE_CUDA "Build the CUDA back end if CUDA's headers are found" ON)
option(HEADRACE_PYTHON "Lay out the Python package in python/headrace of the build folder" OFF)
option(HEADRACE_TESTS "Build the C++ tests" OFF)
option(HEADRACE_WERROR "Treat warnings as errors" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

# One target for each folder, so that only the dependencies named there can be used.
foreach(layer base onnx ir ops passes plan cpu cuda runtime cli)
  add_subdirectory(src/${layer})
endforeach()

if(HEADRACE_PYTHON)
  add_subdirectory(python)
endif()
if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  if(TARGET headrace_cuda_enabled)
    add_subdirectory(bench)
  endif()
endif()
