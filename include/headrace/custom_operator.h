// Operators of your own. examples/custom_operators has one for the CPU and one for CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "headrace/run.h"

namespace headrace {

/// Where a kernel wants a tensor. The two are the same in a session on the CPU.
enum class Memory : uint8_t { host, device };

/// One call of a kernel.
class KernelContext {
 public:
  /// Each is in the memory that was asked for. One on the host is complete, and one on the GPU is
  /// so for work on `stream()`. One that the node leaves out is none. None may be changed.
  virtual std::span<const Tensor> inputs() const = 0;

  /// Allocates an output, in the memory that was asked for.
  virtual Tensor output(size_t index, DType dtype, std::vector<int64_t> shape) = 0;

  /// Memory that lasts as long as the kernel's work on the stream.
  virtual Tensor scratch(Memory memory, size_t bytes) = 0;

  /// All work on the GPU goes here. Its context is current. Null on the CPU.
  virtual Stream stream() const = 0;

  /// Calls `task` with each number below `count`, on the session's threads.
  virtual void parallel_for(int64_t count, const std::function<void(int64_t)>& task) = 0;

 protected:
  ~KernelContext() = default;
};

struct CustomKernel {
  /// May be called by several threads at once. What it throws reaches the caller of the model.
  std::function<void(KernelContext&)> run;
  /// The last of each list holds for any further ones. A call can be captured in a CUDA graph only
  /// if all are `device`.
  std::vector<Memory> inputs = {Memory::host};
  std::vector<Memory> outputs = {Memory::host};
};

/// A node that uses a custom operator.
struct CustomNode {
  using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                                 std::vector<float>, std::vector<std::string>>;

  std::string name;
  int64_t opset = 0;  ///< The version of its domain that the model imports.
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<std::string> inputs;  ///< Names; empty for those that are left out.
  std::vector<std::string> outputs;
  std::vector<DType> input_types;
  Device device;  ///< The session's.
};

/// It takes the place of a built-in operator of the same name.
struct CustomOperator {
  std::string domain;
  std::string type;
  /// Called once for each node, no later than its first run.
  std::function<CustomKernel(const CustomNode&)> make_kernel;
};

}  // namespace headrace
