#pragma once

#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// A tiled product's variants, and one more for each power of two of rows up to `kMostRows`.
class FewRowsGenerator : public Generator {
 public:
  static constexpr int kMostRows = 8;

  /// Tiles are chosen beyond `most_chosen` rows.
  FewRowsGenerator(int most_chosen, std::unique_ptr<Generator> tiled)
      : most_chosen_(most_chosen), tiled_(std::move(tiled)) {}

  int choose_variant(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    return rows <= most_chosen_ ? variant_for(rows) : tiled_->choose_variant(planned);
  }

  std::vector<int> candidates(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    std::vector<int> variants = tiled_->candidates(planned);
    if (rows <= kMostRows) variants.push_back(variant_for(rows));
    return variants;
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const final {
    if (variant < kFirstVariant) return tiled_->generate(variant, wide_index);
    return {generate_for(variant - kFirstVariant, wide_index)};
  }

 private:
  static constexpr int kFirstVariant = 100;  ///< Above those of the tiled kernels.

  static int variant_for(int64_t rows) {
    return kFirstVariant + static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows)));
  }

  /// The kernel for up to `rows` rows.
  virtual Recipe generate_for(int rows, bool wide_index) const = 0;

  int most_chosen_;
  std::unique_ptr<Generator> tiled_;
};

}  // namespace headrace::cuda
