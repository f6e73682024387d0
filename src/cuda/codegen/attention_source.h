// What the generators of attention share: a step's parts, and the structs that describe them to
// kernels/attention_operands.cuh.
#pragma once

#include <string>
#include <vector>

#include "cuda/codegen/updates.h"

namespace headrace::cuda {

class AttentionStep {
 public:
  explicit AttentionStep(const ir::Step& step) : step_(step) {}

  const ir::Attention& attention() const { return *step_.core.as<ir::Attention>(); }
  DType dtype() const { return step_.core.dtype(); }
  int64_t head_size() const { return query_shape()[3].sample(); }
  int64_t value_head_size() const { return step_.core.dim(3).sample(); }
  int64_t gqa_group() const { return gqa_group(step_.operands[1]); }
  const Shape& query_shape() const { return step_.operands[0].layout.shape; }

  bool is_packed() const { return attention().longest_sequence.has_value(); }
  Dim sequences() const;
  Dim longest() const { return attention().longest_sequence.value_or(query_shape()[2]); }

  /// Operand `k`. The keys and values of a step that appends to them are those after that.
  ir::Operand operand(int k) const;
  /// Whether queries, keys and values can be read `width` elements at a time.
  bool is_vectorisable(int width) const;

  bool appends() const { return step_.appends_to_cache(); }
  /// Of the keys, and of the values.
  std::vector<AppendedCache> caches() const;

  const std::vector<ir::Producer>& producers() const { return step_.producers; }

  /// The keys that there is room for in a Plan. With a band, fewer may be in use.
  int64_t capacity(const plan::PlannedStep& planned) const;

  /// Whether a bias or a fill differs from query to query.
  bool varies_by_query(int operand) const;

  /// Adds all that the primitive says, and returns `problem.define()`.
  std::string define_problem(Struct& problem) const;
  std::string define_operand(KernelSource& source, const char* name, int k) const;
  /// The problem, queries, keys, values, bias and fill. If the kernel `appends`, its keys and
  /// values are caches.
  std::vector<std::string> define_arguments(KernelSource& source, Struct& problem,
                                            bool appends = false) const;

 private:
  int64_t gqa_group(const ir::Operand& operand) const;
  const char* term_kind(int operand) const;
  void add_sizes(Struct& problem) const;

  const ir::Step& step_;
};

}  // namespace headrace::cuda
