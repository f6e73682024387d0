# Programs built against ONNX Runtime's own headers and library, which tests/python/onnxruntime_api
# then runs on that library and on ours.
set(HEADRACE_ONNXRUNTIME ${PROJECT_SOURCE_DIR}/.venv/onnxruntime-cpp CACHE PATH
    "Where conda-forge's onnxruntime-cpp is installed")
set(headers ${HEADRACE_ONNXRUNTIME}/include/onnxruntime/core/session)
if(NOT EXISTS ${headers})
  return()
endif()
include_directories(SYSTEM ${headers})
add_compile_options(-O0)

string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
add_executable(ort_abi_check abi_check.cpp ../cpp/system/${system}/system.cpp)
target_include_directories(ort_abi_check PRIVATE ${PROJECT_SOURCE_DIR}/src/ort ../cpp)
target_link_libraries(ort_abi_check PRIVATE headrace_os)
target_compile_options(ort_abi_check PRIVATE -Wno-ignored-attributes)

add_library(ort_operators MODULE operators.cpp)
set_target_properties(ort_operators PROPERTIES PREFIX "")
target_link_libraries(ort_operators PRIVATE headrace_os)

add_executable(ort_client client.cpp)
target_compile_definitions(ort_client PRIVATE OPERATORS_FILE="$<TARGET_FILE_NAME:ort_operators>")
target_link_libraries(ort_client PRIVATE
  ${gtest_main_LIBRARY} ${gmock_LIBRARY} ${gtest_LIBRARY} ${CMAKE_DL_LIBS} Threads::Threads)
if(WIN32)
  add_library(ort_plugin MODULE windows/plugin.cpp)
  target_sources(ort_client PRIVATE windows/client.cpp)
  add_dependencies(ort_client ort_plugin)
  foreach(target ort_client ort_plugin)
    target_link_libraries(${target} PRIVATE
      ${HEADRACE_WINDOWS}/python/Lib/site-packages/onnxruntime/capi/onnxruntime.dll)
  endforeach()
  return()
endif()

target_sources(ort_client PRIVATE vulkan_client.cpp)
if(TARGET headrace_cuda_enabled)
  target_sources(ort_client PRIVATE gpu_client.cpp)
  target_link_libraries(ort_client PRIVATE headrace_cuda_enabled)
endif()
target_link_libraries(ort_client PRIVATE ${HEADRACE_ONNXRUNTIME}/lib/libonnxruntime.so)
target_link_options(ort_client PRIVATE LINKER:--allow-shlib-undefined)
set_target_properties(ort_client PROPERTIES SKIP_BUILD_RPATH ON)
