// Reductions and normalisations.
#include "cuda/codegen/rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {
namespace {

/// The threads that share a row, and the vectors that each holds; none if the row is streamed.
struct RowTeam {
  int threads;
  int held = 0;

  bool holds(int64_t vectors) const { return held == 0 || vectors <= int64_t{threads} * held; }

  // A team larger than a warp is a whole block.
  LaunchShape launch_shape(const Dim& rows) const {
    constexpr int kBlockThreadsForSmallTeams = 128;
    const int block_threads = threads > kWarpThreads ? threads : kBlockThreadsForSmallTeams;
    return {ceil_div(rows, block_threads / threads), block_threads};
  }

  std::string name() const {
    return held == 0 ? text("team{}", threads) : text("team{}/held{}", threads, held);
  }
  bool operator==(const RowTeam&) const = default;
};

/// For rows that lie side by side: a lane takes a row or a vector of them, and a block's warps
/// share the columns.
struct LanePerRow {
  int warps;
  bool takes_vectors = false;

  std::string name() const {
    return text("across/warps{}{}", warps, takes_vectors ? "/vectors" : "");
  }
  bool operator==(const LanePerRow&) const = default;
};

/// For a few long rows: one kernel reduces parts of each, and another combines those.
struct SplitRows {
  int parts;
  bool across = false;  ///< The rows lie side by side, and a lane takes a vector of them.

  std::string name() const { return text("{}parts{}", across ? "across/" : "", parts); }
  bool operator==(const SplitRows&) const = default;
};

int row_width(const ir::Step& step) {
  return width_dividing(step.prologue.shape.back(), full_width(step.core.dtype()));
}

Struct row_problem(KernelSource& source, const ir::Step& step, int team,
                   const char* name = "Problem") {
  Struct problem(source, name);
  problem.type("T", type_name(step.core.dtype()))
      .constant("kTeam", team)
      .size("rows", row_count(step.prologue))
      .size("columns", step.prologue.shape.back());
  return problem;
}

class NormalizeGenerator final : public Generator {
 public:
  explicit NormalizeGenerator(const ir::Step& step) : step_(step), width_(row_width(step)) {}

  Variant default_variant() const override { return kTeams.back(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t vectors = planned.prologue_shape.back() / width_;
    const bool is_latency_bound = count_elements(planned.prologue_shape) < kLatencyBoundElements;
    const bool wants_block = is_latency_bound && vectors > kWarpThreads;
    return *std::ranges::find_if(kTeams, [&](const RowTeam& team) {
      return team.holds(vectors) && (!wants_block || team.threads > kWarpThreads);
    });
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants;
    for (const RowTeam& team : kTeams) {
      if (team.holds(planned.prologue_shape.back() / width_)) variants.emplace_back(team);
    }
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto team = variant.get<RowTeam>();
    KernelSource source("rows.cuh", wide_index);
    const std::string problem =
        norm_problem(source, "Problem", step_, team.threads, team.held).define();
    const std::vector arguments{problem, define_prologue(source, step_, width_),
                                define_epilogue(source, step_, width_)};
    return {std::move(source).finish("normalize", arguments,
                                     team.launch_shape(row_count(step_.prologue)))};
  }

 private:
  /// In order of preference. The last suits any row.
  static constexpr auto kTeams = std::to_array<RowTeam>({
      {.threads = 1, .held = 1},
      {.threads = 2, .held = 2},
      {.threads = 8, .held = 2},
      {.threads = 16, .held = 3},
      {.threads = 32, .held = 3},
      {.threads = 32, .held = 4},
      {.threads = 128, .held = 1},
      {.threads = 64, .held = 3},
      {.threads = 128, .held = 4},
      {.threads = 256, .held = 4},
      {.threads = 512, .held = 4},
      {.threads = 1024},
  });
  /// Below this only latency counts, which more threads for each row cut.
  static constexpr int64_t kLatencyBoundElements = 1 << 18;

  const ir::Step& step_;
  int width_;
};

class ReduceGenerator final : public Generator {
 public:
  explicit ReduceGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const override { return kByWarp; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kFewestRowsAcross = kWarpThreads / 2;
    constexpr int64_t kMostColumnsForThread = 16, kRowsThatFillTheGpu = 1 << 16;
    const int64_t columns = planned.prologue_shape.back();
    const int64_t rows = count_elements(planned.epilogue_shape);
    if (columns <= kMostColumnsForThread && rows >= kRowsThatFillTheGpu) return kByThread;
    const bool goes_across =
        rows >= kFewestRowsAcross && has_bands() && !has_adjacent_columns(planned);
    return goes_across ? choose_across(rows, columns) : choose_along(rows, columns);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    if (!has_bands()) return {kByThread, kShort, kByWarp, kByBlock, kByParts};
    return {kByThread,     kShort,  kByWarp,     kByBlock,
            kByParts,      kAcross, kAcrossLong, LanePerRow{kAcrossLong.warps, true},
            kAcrossByParts};
  }

  bool is_right_for(const Variant& /*variant*/,
                    const plan::PlannedStep& /*planned*/) const override {
    return true;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    if (const auto split = variant.as<SplitRows>())
      return {reduce_parts(*split, wide_index), combine_parts(*split, wide_index)};
    if (const auto lanes = variant.as<LanePerRow>()) return {reduce_across(*lanes, wide_index)};
    return {reduce_along(variant.get<RowTeam>(), wide_index)};
  }

 private:
  static constexpr RowTeam kByThread{.threads = 1};
  static constexpr RowTeam kShort{.threads = 4};
  static constexpr RowTeam kByWarp{.threads = kWarpThreads};
  static constexpr RowTeam kByBlock{.threads = 1024};
  static constexpr LanePerRow kAcross{.warps = 8};
  static constexpr LanePerRow kAcrossLong{.warps = 32};
  static constexpr SplitRows kByParts{.parts = kBlockThreads};
  static constexpr SplitRows kAcrossByParts{.parts = 64, .across = true};

  // In both, a row gets more threads if it is long and the rows are too few to fill the GPU.

  static Variant choose_along(int64_t rows, int64_t columns) {
    constexpr int64_t kMostShortColumns = 32;
    constexpr int64_t kFewestColumnsForParts = 1 << 16;
    constexpr int64_t kRowsThatNeedNoParts = 32;
    constexpr int64_t kFewestColumnsForBlock = 4096;
    constexpr int64_t kRowsThatNeedNoBlock = 2048;
    if (columns <= kMostShortColumns) return kShort;
    if (columns >= kFewestColumnsForParts && rows < kRowsThatNeedNoParts) return kByParts;
    if (columns >= kFewestColumnsForBlock && rows < kRowsThatNeedNoBlock) return kByBlock;
    return kByWarp;
  }

  Variant choose_across(int64_t rows, int64_t columns) const {
    constexpr int64_t kFewestElementsForVectors = 1 << 21;
    constexpr int64_t kFewestColumnsForParts = 2048;
    constexpr int64_t kFewestLongColumns = 512;
    constexpr int64_t kBlocksThatFillTheGpu = 128;
    constexpr int64_t kFewestParts = kWarpThreads, kMostParts = 256, kColumnsInPart = 32;
    const bool takes_vectors = rows * columns >= kFewestElementsForVectors;
    const int64_t blocks = ceil_div(rows, int64_t{kWarpThreads} * band_width());
    if (columns >= kFewestColumnsForParts && blocks < kBlocksThatFillTheGpu) {
      const int64_t wanted = std::min(8 * kBlocksThatFillTheGpu / blocks, columns / kColumnsInPart);
      const auto parts =
          std::bit_floor(static_cast<uint64_t>(std::clamp(wanted, kFewestParts, kMostParts)));
      return SplitRows{static_cast<int>(parts), /*across=*/true};
    }
    const bool is_long = columns >= kFewestLongColumns && blocks < 2 * kBlocksThatFillTheGpu;
    return LanePerRow{(is_long ? kAcrossLong : kAcross).warps, takes_vectors};
  }

  // A band is the last axis of the rows.
  bool has_bands() const { return step_.prologue.shape.size() > 1; }
  const Dim& band_rows() const { return step_.prologue.shape.end()[-2]; }
  int band_width() const { return width_dividing(band_rows(), full_width(step_.core.dtype())); }

  std::string define_transposed_prologue(KernelSource& source, int width) const {
    ir::Step transposed = step_;
    const size_t last = step_.prologue.shape.size() - 1;
    const auto swap_axes = [last](Shape& axes) { std::swap(axes[last - 1], axes[last]); };
    swap_axes(transposed.prologue.shape);
    for (const ir::Instruction& instruction : step_.prologue.instructions) {
      if (instruction.operand < 0) continue;
      swap_axes(transposed.operands[instruction.operand].layout.shape);
      swap_axes(transposed.operands[instruction.operand].layout.strides);
    }
    return define_prologue(source, transposed, width);
  }

  Struct reduction_problem(KernelSource& source, int team) const {
    Struct problem = row_problem(source, step_, team);
    problem.reduction(step_.core.as<ir::Reduce>()->op, step_.core.dtype());
    return problem;
  }

  Struct parts_problem(KernelSource& source, int parts) const {
    return reduction_problem(source, parts)
        .value("parts", source.pointer({.kind = MemoryRef::Kind::workspace}, "Wide<T>"));
  }

  Recipe reduce_along(const RowTeam& team, bool wide_index) const {
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{reduction_problem(source, team.threads).define(),
                                define_prologue(source, step_, row_width(step_)),
                                define_epilogue(source, step_, 1)};
    return std::move(source).finish("reduce_along", arguments,
                                    team.launch_shape(row_count(step_.prologue)));
  }

  Recipe reduce_across(const LanePerRow& lanes, bool wide_index) const {
    const int width = lanes.takes_vectors ? band_width() : 1;
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{
        reduction_problem(source, lanes.warps).size("band_rows", band_rows()).define(),
        define_transposed_prologue(source, width), define_epilogue(source, step_, 1)};
    const Dim blocks = ceil_div(row_count(step_.prologue), kWarpThreads * width);
    return std::move(source).finish("reduce_across", arguments,
                                    {blocks, lanes.warps * kWarpThreads});
  }

  Recipe reduce_parts(const SplitRows& split, bool wide_index) const {
    const auto [parts, across] = split;
    const Dim rows = row_count(step_.prologue);
    KernelSource source("rows.cuh", wide_index);
    Struct problem = parts_problem(source, parts);
    if (across) problem.size("band_rows", band_rows());
    const std::vector arguments{problem.define(),
                                across ? define_transposed_prologue(source, band_width())
                                       : define_prologue(source, step_, row_width(step_))};
    const Dim blocks_per_part = across ? ceil_div(rows, kWarpThreads * band_width()) : rows;
    Recipe recipe = std::move(source).finish(across ? "reduce_parts_across" : "reduce_parts",
                                             arguments, {blocks_per_part * parts, kBlockThreads});
    recipe.workspace_bytes = rows * parts * int64_t{sizeof(double)};
    return recipe;
  }

  Recipe combine_parts(const SplitRows& split, bool wide_index) const {
    const int parts = split.parts;
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{parts_problem(source, parts).define(),
                                define_epilogue(source, step_, 1)};
    return std::move(source).finish("combine_parts", arguments, {row_count(step_.prologue), parts});
  }

  bool has_adjacent_columns(const plan::PlannedStep& planned) const {
    const size_t axis = planned.prologue_shape.size() - 1;
    return std::ranges::none_of(
        step_.prologue.instructions, [&](const ir::Instruction& instruction) {
          return instruction.operand >= 0 &&
                 std::abs(planned.operands[instruction.operand].strides[axis]) > 1;
        });
  }

  const ir::Step& step_;
};

}  // namespace

Struct norm_problem(KernelSource& source, const char* name, const ir::Step& step, int team,
                    int held) {
  return row_problem(source, step, team, name)
      .constant("kHeld", held)
      .member(text("static constexpr auto kKind = NormKind::{};", step.primitive()))
      .value("epsilon", literal(DType::f64, step.core.as<ir::Normalize>()->epsilon, 0));
}

std::unique_ptr<Generator> normalize_generator(const ir::Step& step) {
  return std::make_unique<NormalizeGenerator>(step);
}

std::unique_ptr<Generator> reduce_generator(const ir::Step& step) {
  return std::make_unique<ReduceGenerator>(step);
}

}  // namespace headrace::cuda
