#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cuda/codegen/generator.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "cuda/launch/queue.h"
#include "cuda/launch/sequence.h"

namespace headrace::cuda {

struct BackendOptions {
  int device = 0;
  bool use_tf32 = true;
  bool deterministic = false;
  size_t memory_limit = 0;
  int lanes = plan::kMostLanes;
  std::optional<std::filesystem::path> cache_folder = std::nullopt;
  /// Runs the kernels of an older GPU, so that one machine can test them all. 0: the GPU's own.
  int as_compute_capability = 0;
  /// Overrides the choice of each step's variant, for tests and tuning.
  std::function<int(const Generator&, const plan::PlannedStep&)> choose_variant = nullptr;
};

/// The back end with the options that a Session does not offer.
std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options);

/// The kernels of one Program. Weights are uploaded at once; each variant is compiled when a Plan
/// first needs it.
class Executable final : public plan::Executable {
 public:
  Executable(const ir::Program& program, const Resources& model, const BackendOptions& options);

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override;

 private:
  struct Site {
    std::string origin;
    Word extent;
  };
  /// A recipe with its kernel loaded and its constants uploaded.
  struct Loaded {
    Kernel kernel;
    Word blocks;
    Word workspace_bytes;
    std::vector<Site> sites;
  };
  using Kernels = std::vector<Loaded>;
  struct Choice {
    int variant;
    bool wide_index;

    friend bool operator==(const Choice&, const Choice&) = default;
  };

  std::vector<Choice> choose(const plan::Plan& plan) const;
  std::vector<const Kernels*> kernels_for(const plan::Plan& plan) const;
  const Kernels* find(int step, Choice choice) const;
  Loaded load(const gpu::Recipe& recipe) const;
  CUdeviceptr upload(const gpu::MemoryRef& place) const;
  Word word_for(const Dim& dim) const;
  Word word_for(const gpu::MemoryRef& place) const;
  std::vector<int64_t> evaluate_sizes(SymbolValues symbols) const;

  const ir::Program& program_;
  const Resources& model_;
  const BackendOptions& options_;
  CodeTarget target_;
  std::vector<std::unique_ptr<Generator>> generators_;
  mutable std::mutex mutex_;
  mutable std::vector<std::list<std::pair<Choice, Kernels>>> kernels_;  ///< By step.
  /// Each size that any kernel needs, once.
  mutable std::vector<Dim> sizes_{0};
  mutable std::unordered_map<Key, int> size_numbers_;
};

}  // namespace headrace::cuda
