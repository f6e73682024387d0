#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "cuda/codegen/gemv_rows.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// A tiled matmul's variants, and a GEMV for each power of two of rows up to `kMostRows`.
class GemvGenerator : public Generator {
 public:
  static constexpr int kMostRows = 8;

  /// Tiles are chosen beyond `most_chosen_rows` rows.
  GemvGenerator(const ir::Step& step, int most_chosen_rows, std::unique_ptr<Generator> tiled)
      : step_(step), most_chosen_rows_(most_chosen_rows), tiled_(std::move(tiled)) {}

  Variant default_variant() const final { return tiled_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    return rows <= most_chosen_rows_ ? Variant(gemv_for(rows)) : tiled_->choose_variant(planned);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const final {
    const int64_t rows = planned.core_shape.front();
    std::vector<Variant> variants = tiled_->candidates(planned);
    if (rows > kMostRows) return variants;
    const Gemv gemv = gemv_for(rows);
    variants.emplace_back(gemv);
    if (gemv.inlines_norm) variants.emplace_back(Gemv{.rows = gemv.rows});
    return variants;
  }

  bool inlines_producers(const Variant& variant) const final {
    const auto gemv = variant.as<Gemv>();
    return gemv && gemv->inlines_norm;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const final {
    if (const auto gemv = variant.as<Gemv>()) return {generate_gemv(*gemv, wide_index)};
    return tiled_->generate(variant, wide_index);
  }

 protected:
  const ir::Step& step() const { return step_; }

 private:
  Gemv gemv_for(int64_t rows) const {
    return {.rows = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows))),
            .inlines_norm = gains_by_inlining_norm(step_, rows)};
  }

  virtual Recipe generate_gemv(Gemv gemv, bool wide_index) const = 0;

  const ir::Step& step_;
  int most_chosen_rows_;
  std::unique_ptr<Generator> tiled_;
};

/// The power of two of threads, within bounds, that share `loads` with at most `loads_each` each.
inline int threads_sharing(int64_t loads, int loads_each, int fewest, int most) {
  const uint64_t threads = std::bit_ceil(static_cast<uint64_t>(ceil_div(loads, loads_each)));
  return static_cast<int>(std::clamp<uint64_t>(threads, fewest, most));
}

}  // namespace headrace::cuda
