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
  headrace_layer(cuda SOURCES absent.cpp USES gpu)
  return()
endif()

headrace_layer(cuda USES gpu EXCEPT absent.cpp)
embed_kernels(cuda cuh)
target_link_libraries(headrace_cuda PRIVATE ${CMAKE_DL_LIBS})

# For what uses the back end's insides: its tests and its tuning tool.
add_library(headrace_cuda_enabled INTERFACE)
target_include_directories(headrace_cuda_enabled SYSTEM
  INTERFACE ${HEADRACE_cuda_INCLUDE_DIR} ${HEADRACE_nvrtc_INCLUDE_DIR}
            ${HEADRACE_nvToolsExt_INCLUDE_DIR})
target_link_libraries(headrace_cuda PRIVATE headrace_cuda_enabled)
