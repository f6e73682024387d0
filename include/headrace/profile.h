#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace {

/// The times of calls and their steps. Any number of calls may record into one at once.
class HEADRACE_API Profile {
 public:
  /// Where in the call's scratch memory a step's result lies, and for how long.
  struct Scratch {
    size_t offset = 0;
    size_t bytes = 0;
    size_t last_step = 0;  ///< The last of the call's steps to use it.
  };

  /// Times are microseconds; a start counts from an arbitrary moment that all profiles share.
  struct Step {
    std::string operation;           ///< Such as "matmul+add+gelu".
    std::vector<std::string> nodes;  ///< The ONNX nodes that it covers, the chief one first.
    std::vector<int64_t> shape;
    int lane = 0;  ///< Steps on different lanes may overlap.
    double start = 0;
    double duration = 0;  ///< On a GPU, by its own clock.
    double flops = 0;
    double bytes = 0;            ///< Read and written, each counted once.
    std::string primitive = {};  ///< The chief part of `operation`, or "map" if it has none.
    /// The type that it multiplies, if it is a matmul, a convolution or attention.
    std::optional<DType> product_type = std::nullopt;
    std::optional<Scratch> scratch = std::nullopt;  ///< Unset if its result is an output.
  };

  struct Call {
    Device device;
    int thread = 0;
    double start = 0;
    double duration = 0;
    std::vector<Step> steps;
  };

  void add(Call call);
  std::vector<Call> calls() const;

  /// JSON for Perfetto and chrome://tracing.
  std::string trace() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Call> calls_;
};

}  // namespace headrace
