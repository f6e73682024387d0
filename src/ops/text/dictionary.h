#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::ops {

/// The position of each element of a host array of strings or numbers. Of equal ones the last
/// counts, and NaN equals NaN.
class Dictionary {
 public:
  static constexpr int64_t kMissing = -1;

  explicit Dictionary(const Tensor& keys);

  /// The position among the keys of each element of `queries`.
  std::vector<int64_t> find(const Tensor& queries) const;

 private:
  DType dtype_;
  std::unordered_map<std::string, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
  /// In place of `numbers_`, for integers that lie close together: by distance from the lowest.
  std::vector<int64_t> nearby_;
  int64_t lowest_ = 0;
};

}  // namespace headrace::ops
