// The CUDA driver, opened when first needed.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "cuda/library.h"

namespace headrace::cuda {

// clang-format off
#define HEADRACE_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) \
  X(cuMemHostAlloc) X(cuMemcpyAsync) \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphAddDependencies_v2) \
  X(cuGraphInstantiate) X(cuGraphExecDestroy) X(cuGraphExecKernelNodeSetParams) X(cuGraphLaunch)
// clang-format on

struct Driver {
  HEADRACE_DRIVER_FUNCTIONS(HEADRACE_DECLARE_FUNCTION)

  std::string path;
  int version = 0;  ///< 13000 for 13.0.
  int device_count = 0;

  explicit Driver(const Library& library);
};

/// Throws what is missing: the driver, a GPU, or a process that has not forked since using CUDA.
const Driver& driver();

/// Throws if `result` is an error. `action` completes "cannot ...".
void check(CUresult result, std::string_view action);

}  // namespace headrace::cuda
