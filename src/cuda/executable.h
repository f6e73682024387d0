#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "cuda/call.h"
#include "cuda/generator.h"
#include "cuda/nvrtc_compiler.h"
#include "cuda/sequence.h"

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
  /// A recipe with its kernel loaded and its constants uploaded.
  struct Kernel {
    Recipe recipe;
    CUfunction function = nullptr;
    std::vector<CUdeviceptr> constants;  ///< For the maps, then the pointers; 0 for other places.
  };
  using Kernels = std::vector<Kernel>;
  /// Step, variant and whether the index is wide.
  using Choice = std::tuple<int, int, bool>;

  Choice choose(const plan::PlannedStep& planned) const;
  std::vector<const Kernels*> kernels_for(const std::vector<Choice>& choices) const;
  Kernels build(const Choice& choice) const;
  std::vector<CUdeviceptr> upload_constants(const Recipe& recipe) const;
  CUdeviceptr upload(const Place& place) const;
  Launch make_launch(const Kernel& kernel, const plan::Plan& plan, size_t workspace_offset) const;

  const ir::Program& program_;
  const Resources& model_;
  const BackendOptions& options_;
  CodeTarget target_;
  std::vector<std::unique_ptr<Generator>> generators_;
  mutable std::mutex mutex_;
  mutable std::map<Choice, Kernels> kernels_;
};

}  // namespace headrace::cuda
