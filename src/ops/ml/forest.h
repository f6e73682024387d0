// Decision trees, evaluated on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/vocabulary.h"

namespace headrace::ops {

/// An ensemble as any of ONNX's three operators states it.
struct Trees {
  /// Numbered as in TreeEnsemble, as is `Aggregate`.
  enum class Test : uint8_t { at_most, less, at_least, greater, equal, unequal, member };
  enum class Aggregate : uint8_t { average, sum, minimum, maximum };

  struct Child {
    bool is_leaf = false;
    int64_t index = 0;  ///< Among the branches, or the leaves.
  };
  struct Branch {
    Test test;
    int64_t feature;
    double threshold;
    bool nan_is_true;
    Child if_true = {};
    Child if_false = {};
    std::vector<double> members = {};
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Child> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<Vote>> leaves;
  int64_t target_count = 1;
  Aggregate aggregate = Aggregate::sum;
  std::vector<double> base_values;  ///< None, or one to add to each target.
};

/// A step from rows of features to rows of scores, both of `dtype`: float32 or float64. Throws
/// unless every link is in range and every walk ends.
Opaque make_forest(const Trees& trees, DType dtype);

}  // namespace headrace::ops
