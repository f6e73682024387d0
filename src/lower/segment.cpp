#include "lower/segment.h"

#include <bit>

#include "base/dtype.h"
#include "base/elements.h"

namespace headrace::lower {

Frontier Frontier::joined_by(std::span<const Arrival> tensors) const {
  Frontier joined = *this;
  if (answers.empty()) {
    expect(tensors.size() == input_ids.size(), "a tensor for each input of the graph");
  } else {
    joined.answers.back().result_count = tensors.size();
  }
  for (const Arrival& tensor : tensors) {
    joined.arrivals.push_back(tensor);
    joined.symbol_bounds.insert(joined.symbol_bounds.end(), tensor.symbol_count(), kSizeBounds);
  }
  return joined;
}

Key Frontier::key() const {
  return key_of(reinterpret_cast<uintptr_t>(graph), place, input_ids, answers, arrivals);
}

std::vector<int64_t> as_symbols(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return to_integers(tensor);
  std::vector<int64_t> bits;
  for (const double real : to_reals(tensor)) bits.push_back(std::bit_cast<int64_t>(real));
  return bits;
}

}  // namespace headrace::lower
