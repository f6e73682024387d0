#pragma once

#include "api.h"

/// One call of a kernel that was written for ONNX Runtime.
struct OrtKernelContext {
  OrtKernelContext(const OrtKernelInfo& kernel, headrace::KernelContext& context);

  /// Hands on the outputs that the kernel has written in packed form.
  void finish();

  const OrtKernelInfo& info;
  headrace::KernelContext& call;
  std::vector<OrtValue> inputs;
  std::vector<std::optional<OrtValue>> outputs;
  std::vector<headrace::Tensor> unpacked_outputs;
};
