#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "gpu/compilation.h"
#include "gpu/disk_cache.h"
#include "gpu/kernel.h"
#include "gpu/recipe.h"

namespace headrace::gpu {

/// From a recipe's text to code on one GPU. Any thread may use it, also after its model is gone.
class KernelCompiler : public plan::Interface {
 public:
  /// Covers all that the result of `compile` depends on.
  virtual Key key_for(const Recipe& recipe) const = 0;
  /// Called before a `compile` is left to another thread, of which a program that exits knows
  /// nothing.
  virtual void start() const {}
  /// The recipe comes without its memory and sizes.
  virtual std::string compile(const Recipe& recipe) const = 0;
  virtual CodeHandle load(const Recipe& recipe, const std::string& code) const = 0;
};

/// A model's view of the kernels in this process and in the disk cache. Any thread may use it.
class KernelStore {
 public:
  KernelStore(std::shared_ptr<const KernelCompiler> compiler, Device device,
              const std::optional<std::filesystem::path>& cache_folder);

  // As their namesakes in `Toolchain`.
  CodeHandle load(const Recipe& recipe) const;
  std::shared_ptr<Compilation> compilation_for(const Recipe& recipe) const;

 private:
  CodeHandle find(const Recipe& recipe, Key key) const;
  CodeHandle install(const Recipe& recipe, Key key, const std::string& code) const;
  std::shared_ptr<Compilation> compilation_of(const Recipe& recipe, Key key) const;

  std::shared_ptr<const KernelCompiler> compiler_;
  DiskCache cache_;
  Key place_;  ///< Of the GPU and the cache's folder.
};

}  // namespace headrace::gpu
