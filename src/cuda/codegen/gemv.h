#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "base/text.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// A matmul of so few rows that reading the weights is all the work. It is right only up to `rows`.
struct Gemv {
  int rows;

  std::string name() const { return text("gemv{}", rows); }
  bool operator==(const Gemv&) const = default;
};

/// A tiled matmul's variants, and a GEMV for each power of two of rows up to `kMostRows`.
class GemvGenerator : public Generator {
 public:
  static constexpr int kMostRows = 8;

  /// Tiles are chosen beyond `most_chosen_rows` rows.
  GemvGenerator(int most_chosen_rows, std::unique_ptr<Generator> tiled)
      : most_chosen_rows_(most_chosen_rows), tiled_(std::move(tiled)) {}

  Variant default_variant() const final { return tiled_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    return rows <= most_chosen_rows_ ? gemv_for(rows) : tiled_->choose_variant(planned);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    std::vector<Variant> variants = tiled_->candidates(planned);
    if (rows <= kMostRows) variants.push_back(gemv_for(rows));
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const final {
    if (const auto gemv = variant.as<Gemv>()) return {generate_gemv(*gemv, wide_index)};
    return tiled_->generate(variant, wide_index);
  }

 private:
  static Variant gemv_for(int64_t rows) {
    return Gemv{.rows = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows)))};
  }

  virtual Recipe generate_gemv(Gemv gemv, bool wide_index) const = 0;

  int most_chosen_rows_;
  std::unique_ptr<Generator> tiled_;
};

/// The power of two of threads, within bounds, that share `loads` with at most `loads_each` each.
inline int threads_sharing(int64_t loads, int loads_each, int fewest, int most) {
  const uint64_t threads = std::bit_ceil(static_cast<uint64_t>(ceil_div(loads, loads_each)));
  return static_cast<int>(std::clamp<uint64_t>(threads, fewest, most));
}

}  // namespace headrace::cuda
