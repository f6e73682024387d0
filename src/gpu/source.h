// Writing a kernel's source, in the part of C that every kernel language has. Sizes that the model
// fixes become literals and the rest arguments, so steps that differ only in their weights share a
// kernel. No name from the model appears in it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/text.h"
#include "gpu/operands.h"
#include "plan/backend.h"

namespace headrace::gpu {

/// The kernels' name for a stored type.
std::string type_name(DType dtype);

/// A back end adds its dialect, and defines `args`, `Index`, `i64` and `peel` for the kernels.
class Source : public plan::Interface {
 public:
  /// An `Index`.
  std::string size(const Dim& dim);
  /// An `i64`.
  std::string integer(const Dim& dim);
  /// An exact literal, of the type that `dtype` is computed in.
  std::string number(DType dtype, double real, int64_t integer) const;
  /// The same, but handed to the kernel so that others can share it.
  std::string argument(DType dtype, double real, int64_t integer);
  /// The `i64` that is reported for an index out of range there.
  std::string site_number(IndexSite site);

  /// Statements that split `index` into `p0`, `p1`... over `shape`, using `index` up.
  std::string split(std::string_view index, std::span<const Dim> shape);
  /// The sum of `p0`, `p1`... times `strides`.
  std::string offset(std::span<const Dim> strides);

  void add(std::string_view definition) { definitions_ += definition; }

 protected:
  explicit Source(bool wide_index) { recipe_.wide_index = wide_index; }

  /// The number whose bits, in the type that `dtype` is computed in, an integer expression has.
  virtual std::string from_bits(DType dtype, const std::string& bits) const = 0;

  std::string untyped_pointer(const MemoryRef& place);

  Recipe& recipe() { return recipe_; }
  const std::string& definitions() const { return definitions_; }

 private:
  std::string definitions_;
  Recipe recipe_;
};

/// Those of a number in the type that `dtype` is computed in.
uint64_t bits_of_number(DType dtype, double real, int64_t integer);

/// Those of the result of reducing no elements.
uint64_t bits_of_identity(ir::ReduceOp op, DType dtype);

}  // namespace headrace::gpu
