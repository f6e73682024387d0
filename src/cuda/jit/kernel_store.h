#pragma once

#include "cuda/driver/gpu.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "gpu/compilation.h"
#include "gpu/disk_cache.h"
#include "gpu/kernel.h"

namespace headrace::cuda {

/// A model's view of the kernels in this process and in the disk cache. Any thread may use it.
class KernelStore {
 public:
  KernelStore(const Gpu& gpu, CodeTarget target,
              const std::optional<std::filesystem::path>& cache_folder);

  /// The recipe's `CUfunction`, compiled if need be.
  gpu::CodeHandle load(const gpu::Recipe& recipe) const;

  /// As `Toolchain::compilation_for`.
  std::shared_ptr<gpu::Compilation> compilation_for(const gpu::Recipe& recipe) const;

 private:
  gpu::CodeHandle find(const gpu::Recipe& recipe, Key key) const;
  gpu::CodeHandle install(const gpu::Recipe& recipe, Key key, const std::string& code) const;
  std::shared_ptr<gpu::Compilation> compilation_of(const gpu::Recipe& recipe, Key key) const;

  const Gpu& gpu_;
  CodeTarget target_;
  gpu::DiskCache cache_;
  Key place_;  ///< Of the GPU and the cache's folder.
};

}  // namespace headrace::cuda
