// A kernel as CUDA source: a few generated structs that describe one step, handed to a template
// from kernels/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpu/source.h"

namespace headrace::cuda {

using namespace gpu;

/// An exact literal, of the type that `dtype` is computed in.
std::string literal(DType dtype, double real, int64_t integer);

struct LaunchShape {
  Dim blocks;
  int threads;
  int shared_bytes = 0;
  int blocks_per_multiprocessor = 1;  ///< At least this many must fit in the registers.
  int cluster_blocks = 1;
};

/// Its expressions are valid inside a `Struct`.
class KernelSource final : public Source {
 public:
  /// `header` is the file in kernels/ that has the template.
  KernelSource(std::string_view header, bool wide_index) : Source(wide_index), header_(header) {}

  std::string pointer(const MemoryRef& place, std::string_view type);
  std::string tensor_map(TensorMapSpec map);
  /// The arguments that `checked_index` takes after the index.
  std::string index_site(IndexSite site);

  /// Ends with a kernel that calls `function` on `arguments`.
  Recipe finish(std::string_view function, const std::vector<std::string>& arguments,
                const LaunchShape& launch) &&;

 private:
  std::string from_bits(DType dtype, const std::string& bits) const override;

  std::string header_;
};

/// A generated struct. It can read the kernel's parameter.
class Struct {
 public:
  Struct(KernelSource& source, std::string name) : source_(source), name_(std::move(name)) {}

  Struct& type(std::string_view name, std::string_view type);
  Struct& constant(std::string_view name, int64_t value);
  Struct& flag(std::string_view name, bool value);
  Struct& size(std::string_view name, const Dim& dim);
  Struct& pointer(std::string_view name, const MemoryRef& place, DType dtype);
  /// A method without parameters.
  Struct& value(std::string_view name, std::string_view expression);
  /// A method that maps a row-major position in `shape` to its offset.
  Struct& offset(std::string_view name, std::span<const Dim> shape, std::span<const Dim> strides);
  /// `identity()` and `combine(a, b)`.
  Struct& reduction(ir::ReduceOp op, DType dtype);
  Struct& member(std::string_view code);

  /// Adds the definition to the source, and returns an expression that makes an instance.
  std::string define();

 private:
  KernelSource& source_;
  std::string name_;
  std::string members_;
};

}  // namespace headrace::cuda
