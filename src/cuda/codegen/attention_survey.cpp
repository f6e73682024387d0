#include "cuda/codegen/attention_survey.h"

#include <algorithm>
#include <utility>

namespace headrace::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLinesPerBound = 64;
constexpr int64_t kBoundBytes = 4;
constexpr int64_t kMaskTileBytes = 16;

/// With fewer queries, too few keys are hidden from whole tiles.
constexpr int64_t kFewestQueries = 192;
/// Nor after a long past, which every query sees.
constexpr int64_t kMostKeysPerQuery = 8;
/// A stored mask may hide nothing, so its survey must be a small share of the work.
constexpr int64_t kFewestQueriesWithStoredMask = 512;

/// The operands that are a bias or a fill.
std::vector<int> terms_of(const AttentionStep& step) {
  std::vector<int> terms;
  for (int k = ir::Attention::kBiasOperand; k < step.attention().sinks_operand(); ++k)
    terms.push_back(k);
  return terms;
}

bool any_term_varies(const AttentionStep& step, int axis) {
  return std::ranges::any_of(terms_of(step), [&](int k) {
    const ir::Layout layout = step.operand(k).layout;
    return !layout.strides[axis].is(0) && !layout.shape[axis].is(1);
  });
}

/// No score of float16 comes near such a fill, whatever the queries are.
bool bounds_queries(const AttentionStep& step) {
  constexpr double kBeyondFloat16Scores = -1e20;
  const auto& causal = step.attention().causal;
  return step.dtype() != DType::f16 || !causal || causal->fill > kBeyondFloat16Scores;
}

/// What the survey stores. Each has a block of its own.
struct Findings {
  Dim mask_tiles;
  Dim key_bounds;
  Dim query_bounds;

  Findings(const AttentionStep& step, const AttentionTiling& tiling) {
    const Shape& q = step.query_shape();
    const Shape k = step.operand(1).layout.shape;
    const Dim masks = step.attention().causal ? 0 : any_term_varies(step, 0) ? q[0] : 1;
    mask_tiles = masks * ceil_div(q[2], tiling.queries) * ceil_div(k[2], tiling.keys);
    key_bounds = k[0] * k[1] * ceil_div(k[2], kLinesPerBound);
    query_bounds = bounds_queries(step) ? q[0] * q[1] * ceil_div(q[2], kLinesPerBound) : 0;
  }

  Dim bytes_before(const Dim& bounds) const {
    return mask_tiles * kMaskTileBytes + bounds * kBoundBytes;
  }
};

}  // namespace

bool can_be_surveyed(const AttentionStep& step) {
  if (step.attention().causal) return true;
  return !step.is_packed() && !step.attention().band && any_term_varies(step, 2) &&
         !any_term_varies(step, 1);
}

bool repays_survey(const AttentionStep& step, const plan::PlannedStep& planned) {
  const int64_t queries = planned.operands[0].shape[2];
  const int64_t keys = step.capacity(planned);

  const int64_t fewest = step.attention().causal ? kFewestQueries : kFewestQueriesWithStoredMask;
  return can_be_surveyed(step) && queries >= fewest && keys > 0 &&
         keys <= kMostKeysPerQuery * queries;
}

void add_tiling(Struct& problem, const AttentionStep& step, const AttentionTiling& tiling) {
  problem.constant("kTileQueries", tiling.queries)
      .constant("kTileKeys", tiling.keys)
      .flag("kSurveyed", tiling.is_surveyed);
  if (!tiling.is_surveyed) return;
  const Findings findings(step, tiling);
  const auto add = [&](std::string_view name, const Dim& byte_offset) {
    problem.pointer(name, {.kind = MemoryRef::Kind::workspace, .byte_offset = byte_offset},
                    DType::u32);
  };
  add("mask_tiles", 0);
  add("key_bounds", findings.bytes_before(0));
  add("query_bounds", findings.bytes_before(findings.key_bounds));
  problem.flag("kBoundsQueries", bounds_queries(step))
      .flag("kMaskVariesByBatch", any_term_varies(step, 0));
}

Recipe survey_recipe(const AttentionStep& step, const AttentionTiling& tiling, bool wide_index) {
  const Findings findings(step, tiling);
  KernelSource source("attention_survey.cuh", wide_index);
  Struct problem(source, "Problem");
  add_tiling(problem, step, tiling);
  problem.size("mask_tile_count", findings.mask_tiles).size("key_bound_count", findings.key_bounds);
  const std::vector<std::string> arguments = step.define_arguments(source, problem);
  const Dim bounds = findings.key_bounds + findings.query_bounds;
  Recipe recipe = std::move(source).finish("survey_attention", arguments,
                                           {findings.mask_tiles + bounds, kThreads});
  recipe.workspace_bytes = findings.bytes_before(bounds);
  return recipe;
}

}  // namespace headrace::cuda
