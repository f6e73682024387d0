#include "ops/text/dictionary.h"

#include <algorithm>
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

uint64_t distance(int64_t from, int64_t to) {
  return static_cast<uint64_t>(to) - static_cast<uint64_t>(from);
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
  constexpr uint64_t kMostPlacesPerKey = 8;
  if (dtype_ == DType::string) {
    index(strings_, keys.elements<std::string>());
    return;
  }
  const std::vector<int64_t> numbers = identities(keys, is_float(dtype_));
  if (numbers.empty()) return;
  lowest_ = std::ranges::min(numbers);
  const uint64_t span = distance(lowest_, std::ranges::max(numbers));
  if (span >= kMostPlacesPerKey * numbers.size()) {
    index(numbers_, numbers);
    return;
  }
  nearby_.assign(span + 1, kMissing);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) nearby_[distance(lowest_, numbers[i])] = i;
}

std::vector<int64_t> Dictionary::find(const Tensor& queries) const {
  if ((queries.dtype() == DType::string) != (dtype_ == DType::string)) {
    fail(ErrorKind::invalid_model, "the input is {}, but the keys are {}", queries.dtype(), dtype_);
  }
  if (dtype_ == DType::string) return find_all(strings_, queries.elements<std::string>());
  std::vector<int64_t> numbers = identities(queries, is_float(dtype_));
  if (nearby_.empty()) return find_all(numbers_, numbers);
  for (int64_t& number : numbers) {
    const uint64_t place = distance(lowest_, number);
    number = place < nearby_.size() ? nearby_[place] : kMissing;
  }
  return numbers;
}

}  // namespace headrace::ops
