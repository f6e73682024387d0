#include "ops/text/dictionary.h"

#include <bit>
#include <cmath>

#include "base/dtype.h"
#include "base/elements.h"

namespace headrace::ops {
namespace {

/// Integers that are equal where the numbers are.
std::vector<int64_t> identities(const Tensor& numbers, bool as_reals) {
  if (!as_reals) return to_integers(numbers);
  std::vector<int64_t> bits;
  for (const double real : to_reals(numbers)) {
    bits.push_back(std::bit_cast<int64_t>(std::isnan(real) ? double{NAN} : real + 0.0));
  }
  return bits;
}

template <class Map, class Keys>
void index(Map& map, const Keys& keys) {
  for (size_t i = 0; i < keys.size(); ++i) map[keys[i]] = static_cast<int64_t>(i);
}

template <class Map, class Queries>
std::vector<int64_t> find_all(const Map& map, const Queries& queries) {
  std::vector<int64_t> positions;
  positions.reserve(queries.size());
  for (const auto& query : queries) {
    const auto found = map.find(query);
    positions.push_back(found == map.end() ? Dictionary::kMissing : found->second);
  }
  return positions;
}

}  // namespace

Dictionary::Dictionary(const Tensor& keys) : dtype_(keys.dtype()) {
  dtype_ == DType::string ? index(strings_, keys.elements<std::string>())
                          : index(numbers_, identities(keys, is_float(dtype_)));
}

std::vector<int64_t> Dictionary::find(const Tensor& queries) const {
  if ((queries.dtype() == DType::string) != (dtype_ == DType::string)) {
    fail(ErrorKind::invalid_model, "the input is {}, but the keys are {}", queries.dtype(), dtype_);
  }
  return dtype_ == DType::string ? find_all(strings_, queries.elements<std::string>())
                                 : find_all(numbers_, identities(queries, is_float(dtype_)));
}

}  // namespace headrace::ops
