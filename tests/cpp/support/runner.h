#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/backend.h"
#include "support/compare.h"
#include "support/graph.h"

namespace headrace::test {

/// `vulkan_plain` is Vulkan without the features that a device may lack.
enum class BackendKind : uint8_t { cpu, cuda_tf32, cuda_strict, vulkan, vulkan_plain };

std::string to_string(BackendKind kind);

/// Why this machine cannot run the back end; empty if it can.
std::string missing_device(BackendKind kind);

/// A graph compiled once for a back end, and run at any sizes.
class Runner {
 public:
  Runner(BackendKind kind, Graph& graph, Values outputs, int cpu_threads = 3);
  /// On a back end of that kind that the caller has configured, and perhaps for another's `target`.
  Runner(BackendKind kind, Graph& graph, Values outputs, std::unique_ptr<plan::Backend> backend,
         const std::optional<ir::Target>& target = std::nullopt);

  /// Sizes that were run before reuse their Plan. Throws if a write strays past an output.
  std::vector<Tensor> run(const Sizes& sizes, const std::vector<Tensor>& inputs);

  /// Runs on new inputs, and says how the outputs differ from the reference's; empty if in no way.
  std::string check(const Sizes& sizes, Rounding rounding);

  const ir::Program& program() const { return program_; }

 private:
  struct Ready {
    plan::Plan plan;
    std::unique_ptr<plan::Prepared> prepared;
  };

  const Ready& ready_for(const Sizes& sizes);

  BackendKind kind_;
  const Graph& graph_;
  Values outputs_;
  ir::Program program_;
  std::unique_ptr<plan::Backend> backend_;
  std::unique_ptr<plan::Executable> executable_;
  std::map<Sizes, Ready> plans_;
  uint64_t calls_ = 0;
};

}  // namespace headrace::test
