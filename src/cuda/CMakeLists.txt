# Only CUDA's headers are needed to build: the driver and NVRTC are opened at run time.
if(HEADRACE_CUDA)
  set(wheel_headers "")
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
      OUTPUT_VARIABLE wheel_headers)
    list(TRANSFORM wheel_headers APPEND /nvidia/cu13/include)
  endif()
  foreach(header cuda.h nvrtc.h nvtx3/nvToolsExt.h)
    cmake_path(GET header STEM name)
    find_path(HEADRACE_${name}_INCLUDE_DIR ${header}
      HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${wheel_headers}
      PATH_SUFFIXES include)
  endforeach()
endif()

if(NOT HEADRACE_CUDA OR NOT HEADRACE_cuda_INCLUDE_DIR OR NOT HEADRACE_nvrtc_INCLUDE_DIR
   OR NOT HEADRACE_nvToolsExt_INCLUDE_DIR)
  if(HEADRACE_CUDA)
    message(NOTICE "headrace: the headers of CUDA, NVRTC and NVTX were not found, so this build is "
                   "CPU-only. Set CUDA_HOME to a CUDA toolkit for GPU support.")
  else()
    message(NOTICE "headrace: HEADRACE_CUDA is off, so this build is CPU-only.")
  endif()
  headrace_layer(cuda SOURCES absent.cpp USES plan)
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_kernels.cmake
  DEPENDS ${kernels} embed_kernels.cmake)

headrace_layer(cuda
  SOURCES
    backend.cpp
    block_weights.cpp
    call.cpp
    context.cpp
    disk_cache.cpp
    driver.cpp
    executable.cpp
    formula_source.cpp
    generate_attention.cpp
    generate_elementwise.cpp
    generate_ordering.cpp
    generate_product.cpp
    generate_product_few_rows.cpp
    generate_product_hopper.cpp
    generate_recurrent.cpp
    generate_rows.cpp
    generate_windows.cpp
    generator.cpp
    gpu.cpp
    graph.cpp
    heap.cpp
    hopper_tiles.cpp
    kernel_store.cpp
    launch.cpp
    launch_order.cpp
    library.cpp
    memory.cpp
    nvrtc_compiler.cpp
    pinned.cpp
    quantizing.cpp
    sequence.cpp
    source.cpp
    staging.cpp
    streams.cpp
    trace_range.cpp
    warpgroup_source.cpp
    work.cpp
    ${embedded}
  USES plan
)
target_link_libraries(headrace_cuda PRIVATE ${CMAKE_DL_LIBS})

# For what uses the back end's insides: its tests and its tuning tool.
add_library(headrace_cuda_enabled INTERFACE)
target_include_directories(headrace_cuda_enabled SYSTEM
  INTERFACE ${HEADRACE_cuda_INCLUDE_DIR} ${HEADRACE_nvrtc_INCLUDE_DIR}
            ${HEADRACE_nvToolsExt_INCLUDE_DIR})
target_link_libraries(headrace_cuda PRIVATE headrace_cuda_enabled)
