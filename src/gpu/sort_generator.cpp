#include "gpu/sort_generator.h"

#include <algorithm>

#include "base/text.h"
#include "gpu/operands.h"

namespace headrace::gpu {
namespace {

/// It suits only rows up to a length.
struct SortPasses {
  int tile;
  int merges;

  std::string name() const { return text("tile{}/merges{}", tile, merges); }
  bool operator==(const SortPasses&) const = default;
};

SortPasses passes_for(int64_t columns) {
  constexpr int kSmallestTile = 16, kLargestTile = 1024;
  SortPasses passes{kSmallestTile, 0};
  while (passes.tile < std::min<int64_t>(columns, kLargestTile)) passes.tile *= 4;
  for (int64_t span = passes.tile; span < columns; span *= SortGenerator::kWays) ++passes.merges;
  return passes;
}

}  // namespace

Variant SortGenerator::default_variant() const { return passes_for(columns().sample()); }

Variant SortGenerator::choose_variant(const plan::PlannedStep& planned) const {
  return passes_for(planned.operands[0].shape.back());
}

std::vector<Recipe> SortGenerator::generate(const Variant& variant, bool wide_index) const {
  const auto [tile, merges] = variant.get<SortPasses>();
  std::vector<SortedRuns> passes;
  Dim half_bytes = 0;
  for (int64_t pass = 0, span = tile; pass <= merges; ++pass, span *= kWays) {
    passes.push_back(
        {span, ceil_div(columns(), span), min(step_.core.dim(-1), span), {}, pass == merges});
    if (pass < merges)
      half_bytes = max(half_bytes, entries_in(passes.back()) * entry_bytes(step_, wide_index));
  }
  std::vector<Recipe> recipes;
  for (int pass = 0; pass <= merges; ++pass) {
    // The two halves of the workspace take turns.
    passes[pass].place = workspace_at(half_bytes * (pass % 2));
    recipes.push_back(pass == 0 ? sort_tiles(passes[0], wide_index)
                                : merge_runs(passes[pass - 1], passes[pass], wide_index));
    recipes.back().workspace_bytes = 2 * half_bytes;
  }
  return recipes;
}

bool has_wide_keys(const ir::Step& step) {
  return size_of(step.operands[0].dtype()) > sizeof(uint32_t);
}

int64_t entry_bytes(const ir::Step& step, bool wide_index) {
  return has_wide_keys(step) || wide_index ? 16 : 8;
}

}  // namespace headrace::gpu
