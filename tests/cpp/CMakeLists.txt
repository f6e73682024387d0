# One executable, linked statically so that it runs when copied to a machine with a GPU.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/modules/[^/]*$")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/linux/[^/]*$")
else()
  list(FILTER sources EXCLUDE REGEX "/windows/[^/]*$")
endif()
foreach(gpu cuda vulkan)
  if(NOT TARGET headrace_${gpu}_enabled)
    file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS ${gpu}/*.cpp)
    list(REMOVE_ITEM sources ${gpu_sources} "")
  endif()
endforeach()

add_executable(headrace_tests ${sources})
target_include_directories(headrace_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# The tests' own code does little work, and compiles three times faster so.
target_compile_options(headrace_tests PRIVATE -O0)
target_link_libraries(headrace_tests PRIVATE
  headrace_runtime $<TARGET_NAME_IF_EXISTS:headrace_cuda_enabled>
  $<TARGET_NAME_IF_EXISTS:headrace_vulkan_enabled>)
set(vulkan_tools ${PROJECT_SOURCE_DIR}/.venv/vulkan)
# The validation layers need the libstdc++ that comes with them.
set_property(TARGET headrace_tests APPEND PROPERTY BUILD_RPATH ${vulkan_tools}/lib)
set_source_files_properties(support/linux/vulkan_tools.cpp PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VULKAN_TOOLS="${vulkan_tools}")

if(WIN32)
  # The stack that Microsoft's linker gives a program's threads, and so all that headrace may use.
  target_link_options(headrace_tests PRIVATE LINKER:--stack=0x100000)
endif()

foreach(name gtest_main gmock gtest)
  find_library(${name}_LIBRARY lib${name}.a)
  if(NOT ${name}_LIBRARY)
    message(FATAL_ERROR
      "lib${name}.a was not found. Install it: sudo apt-get install libgtest-dev libgmock-dev")
  endif()
  target_link_libraries(headrace_tests PRIVATE ${${name}_LIBRARY})
endforeach()

# What the tests load at run time, from the folder lib beside their own.
function(add_test_module name)
  add_library(${name} MODULE modules/${name}.cpp)
  set_target_properties(${name} PROPERTIES PREFIX "")
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  add_dependencies(headrace_tests ${name})
endfunction()

add_test_module(some_library)
add_test_module(static_session headrace)
# A library that exports a "unique" symbol of the standard library can never be unloaded.
if(NOT WIN32)
  target_link_options(static_session PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/modules/exports.map)
endif()
if(TARGET headrace_cuda_enabled)
  add_test_module(nvtx_tool headrace_cuda_enabled)
  set_source_files_properties(api/lifetime_test.cpp PROPERTIES COMPILE_DEFINITIONS HEADRACE_HAS_CUDA)
endif()

# These loop over every element of every result.
set_source_files_properties(support/compare.cpp support/data.cpp support/models.cpp
                            PROPERTIES COMPILE_OPTIONS -O1)

add_test(NAME headrace_tests COMMAND headrace_tests)
