// The CUDA driver, opened when first needed.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "base/process.h"
#include "cuda/driver/library.h"
#include "headrace/error.h"

namespace headrace::cuda {

// clang-format off
#define HEADRACE_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWaitEvent) \
  X(cuStreamGetCtx) X(cuStreamGetId) X(cuStreamIsCapturing) X(cuStreamGetCaptureInfo_v3) \
  X(cuThreadExchangeStreamCaptureMode) X(cuLaunchHostFunc) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
  X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject) \
  X(cuMemPoolCreate) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemAlloc) X(cuMemFree) \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuPointerGetAttributes) X(cuMemGetAddressRange) \
  X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
  X(cuMemcpyAsync) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) \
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

/// The process is not meant to have a GPU, as opposed to having one that it cannot use.
struct NoGpu : Error {
  explicit NoGpu(const std::string& message) : Error(ErrorKind::device, message) {}
};

/// Throws what is missing: the driver, a GPU, or a process that has not forked since using CUDA.
const Driver& driver();

/// Closes when the driver is about to shut down.
ExitGate& driver_gate();

/// Throws if `result` is an error. `action` completes "cannot ...".
void check(CUresult result, std::string_view action);

}  // namespace headrace::cuda
