# Programs that the Python tests call, for what the public API does not show.
add_executable(operator_list operator_list.cpp)
target_link_libraries(operator_list PRIVATE headrace_ops)

if(TARGET headrace_cuda_enabled)
  add_executable(compile_kernels compile_kernels.cpp)
  target_link_libraries(compile_kernels PRIVATE headrace_runtime headrace_cuda_enabled)
endif()
