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

add_executable(ort_abi_check abi_check.cpp)
target_include_directories(ort_abi_check PRIVATE ${PROJECT_SOURCE_DIR}/src/ort)
target_compile_options(ort_abi_check PRIVATE -Wno-ignored-attributes)

add_library(ort_operators MODULE operators.cpp)
set_target_properties(ort_operators PROPERTIES PREFIX "")
target_link_libraries(ort_operators PRIVATE ${CMAKE_DL_LIBS})

add_executable(ort_client client.cpp)
if(TARGET headrace_cuda_enabled)
  target_sources(ort_client PRIVATE gpu_client.cpp)
  target_link_libraries(ort_client PRIVATE headrace_cuda_enabled)
endif()
target_link_libraries(ort_client PRIVATE ${HEADRACE_ONNXRUNTIME}/lib/libonnxruntime.so
  ${gtest_main_LIBRARY} ${gmock_LIBRARY} ${gtest_LIBRARY} ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(ort_client PRIVATE LINKER:--allow-shlib-undefined)
set_target_properties(ort_client PROPERTIES SKIP_BUILD_RPATH ON)
