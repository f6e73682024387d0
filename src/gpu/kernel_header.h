#pragma once

#include <span>

namespace headrace::gpu {

/// A file of a back end's kernels/, which the build embeds.
struct KernelHeader {
  const char* name;
  const char* text;
};

using KernelHeaders = std::span<const KernelHeader>;

}  // namespace headrace::gpu
