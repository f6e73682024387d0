// Writing a kernel's source: a few generated structs that describe one step, handed to a template
// from kernels/. Sizes that the model fixes become literals and the rest arguments, so steps that
// differ only in their weights share a kernel. No name from the model appears in it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "gpu/recipe.h"

namespace headrace::gpu {

/// The kernels' name for a stored type.
std::string type_name(DType dtype);

/// An exact literal, of the type that `dtype` is computed in.
std::string literal(DType dtype, double real, int64_t integer);

bool divides(int64_t divisor, const Dim& dim);

/// Whether `width` elements along the last axis are always adjacent, and aligned as a vector.
bool is_vectorisable(const ir::Layout& layout, int width);

MemoryRef memory_of(const ir::Operand& operand);
MemoryRef output_memory(const ir::Step& step, size_t index = 0);

struct LaunchShape {
  Dim blocks;
  int threads;
  int shared_bytes = 0;
  int blocks_per_multiprocessor = 1;  ///< At least this many must fit in the registers.
  int cluster_blocks = 1;
};

class KernelSource {
 public:
  /// `header` is the file in kernels/ that has the template.
  KernelSource(std::string_view header, bool wide_index);

  // Each of these gives an expression that is valid inside a `Struct`.

  /// An `Index`.
  std::string size(const Dim& dim);
  /// An `i64`.
  std::string integer(const Dim& dim);
  /// As `literal`, but handed to the kernel so that others can share it.
  std::string argument(DType dtype, double real, int64_t integer);
  std::string pointer(const MemoryRef& place, std::string_view type);
  std::string tensor_map(TensorMapSpec map);
  /// The arguments that `checked_index` takes after the index.
  std::string index_site(IndexSite site);

  /// Statements that split `index` into `p0`, `p1`... over `shape`, using `index` up.
  std::string split(std::string_view index, std::span<const Dim> shape);
  /// The sum of `p0`, `p1`... times `strides`.
  std::string offset(std::span<const Dim> strides);

  void add(std::string_view definition) { definitions_ += definition; }

  /// Ends with a kernel that calls `function` on `arguments`.
  Recipe finish(std::string_view function, const std::vector<std::string>& arguments,
                const LaunchShape& launch) &&;

 private:
  std::string header_;
  std::string definitions_;
  Recipe recipe_;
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

}  // namespace headrace::gpu
