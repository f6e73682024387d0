// Reductions and normalisations.
#include <algorithm>
#include <array>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/generator.h"
#include "gpu/formula_source.h"

namespace headrace::cuda {
namespace {

/// The threads that share a row, and the vectors that each holds; none if the row is streamed.
struct Team {
  int threads;
  int held;

  bool holds(int64_t vectors) const { return held == 0 || vectors <= int64_t{threads} * held; }
  int block_threads() const { return threads > 32 ? threads : 128; }
  KernelSource::Launch launch(const Dim& rows) const {
    return {ceil_div(rows, block_threads() / threads), block_threads()};
  }
};

int row_width(const ir::Step& step) {
  return width_dividing(step.prologue.shape.back(), full_width(step.core.dtype()));
}

Struct row_problem(KernelSource& source, const ir::Step& step, int team) {
  Struct problem(source, "Problem");
  problem.type("T", type_name(step.core.dtype()))
      .constant("kTeam", team)
      .size("rows", row_count(step.prologue))
      .size("columns", step.prologue.shape.back());
  return problem;
}

class NormalizeGenerator final : public Generator {
 public:
  explicit NormalizeGenerator(const ir::Step& step) : step_(step), width_(row_width(step)) {}

  int choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t vectors = planned.prologue_shape.back() / width_;
    const auto holds_row = [&](Team team) { return team.holds(vectors); };
    // With few rows only latency counts, which more threads cut.
    const bool is_small = count_elements(planned.prologue_shape) < (1 << 18) && vectors > 32;
    const auto* smallest = kTeams.begin() + (is_small ? kFirstBlockTeam : 0);
    return static_cast<int>(std::find_if(smallest, kTeams.end(), holds_row) - kTeams.begin());
  }

  std::vector<int> candidates(const plan::PlannedStep& planned) const override {
    std::vector<int> variants;
    for (int i = 0; i < std::ssize(kTeams); ++i) {
      if (kTeams.at(i).holds(planned.prologue_shape.back() / width_)) variants.push_back(i);
    }
    return variants;
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    const Team team = kTeams.at(variant);
    KernelSource source("rows.cuh", wide_index);
    const std::string problem =
        row_problem(source, step_, team.threads)
            .constant("kHeld", team.held)
            .member(text("static constexpr auto kKind = NormKind::{};", step_.primitive()))
            .value("epsilon", literal(DType::f64, step_.core.as<ir::Normalize>()->epsilon, 0))
            .define();
    const std::vector arguments{problem, define_prologue(source, step_, width_),
                                define_epilogue(source, step_, width_)};
    return {
        std::move(source).finish("normalize", arguments, team.launch(row_count(step_.prologue)))};
  }

 private:
  static constexpr auto kTeams = std::to_array<Team>({{8, 2},
                                                      {16, 3},
                                                      {32, 3},
                                                      {32, 4},
                                                      {128, 1},
                                                      {64, 3},
                                                      {128, 4},
                                                      {256, 4},
                                                      {512, 4},
                                                      {1024, 0}});
  static constexpr int kFirstBlockTeam = 4;

  const ir::Step& step_;
  int width_;
};

class ReduceGenerator final : public Generator {
 public:
  explicit ReduceGenerator(const ir::Step& step) : step_(step) {}

  int choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t columns = planned.prologue_shape.back();
    const int64_t rows = count_elements(planned.epilogue_shape);
    if (rows >= 16 && !has_adjacent_columns(planned)) {
      if (columns >= 2048 && rows <= 2048) return kAcrossByParts;
      return columns >= 1024 && rows < 4096 ? kAcrossLong : kAcross;
    }
    if (columns <= 32) return kShort;
    if (columns >= (1 << 16) && rows < 32) return kByParts;
    return columns < 4096 || rows >= 2048 ? kByWarp : kByBlock;
  }

  std::vector<int> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kShort, kByWarp, kByBlock, kAcross, kAcrossLong, kByParts, kAcrossByParts};
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    if (variant >= kByParts)
      return {reduce_parts(variant, wide_index), combine_parts(variant, wide_index)};
    const bool across = variant >= kAcross;
    const Team team{kThreadsPerRow.at(variant), 0};
    const Dim rows = row_count(step_.prologue);
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{row_problem(source, step_, team.threads)
                                    .reduction(step_.core.as<ir::Reduce>()->op, step_.core.dtype())
                                    .define(),
                                define_prologue(source, step_, across ? 1 : row_width(step_)),
                                define_epilogue(source, step_, 1)};
    if (!across) return {std::move(source).finish("reduce_along", arguments, team.launch(rows))};
    return {std::move(source).finish("reduce_across", arguments,
                                     {ceil_div(rows, 32), 32 * team.threads})};
  }

 private:
  enum Variant : uint8_t {
    kShort,
    kByWarp,
    kByBlock,
    kAcross,
    kAcrossLong,
    kByParts,
    kAcrossByParts
  };
  static constexpr std::array kThreadsPerRow{4, 32, 1024, 8, 32, 256, 64};

  std::string define_parts(KernelSource& source, int parts) const {
    return row_problem(source, step_, parts)
        .reduction(step_.core.as<ir::Reduce>()->op, step_.core.dtype())
        .value("parts", source.pointer({.kind = MemoryRef::Kind::workspace}, "Wide<T>"))
        .define();
  }

  Recipe reduce_parts(int variant, bool wide_index) const {
    const bool across = variant == kAcrossByParts;
    const int parts = kThreadsPerRow.at(variant);
    const Dim rows = row_count(step_.prologue);
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{define_parts(source, parts),
                                define_prologue(source, step_, across ? 1 : row_width(step_))};
    Recipe recipe =
        std::move(source).finish(across ? "reduce_parts_across" : "reduce_parts", arguments,
                                 {(across ? ceil_div(rows, 32) : rows) * parts, kBlockThreads});
    recipe.workspace_bytes = rows * parts * int64_t{sizeof(double)};
    return recipe;
  }

  Recipe combine_parts(int variant, bool wide_index) const {
    const int parts = kThreadsPerRow.at(variant);
    KernelSource source("rows.cuh", wide_index);
    const std::vector arguments{define_parts(source, parts), define_epilogue(source, step_, 1)};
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

std::unique_ptr<Generator> normalize_generator(const ir::Step& step) {
  return std::make_unique<NormalizeGenerator>(step);
}

std::unique_ptr<Generator> reduce_generator(const ir::Step& step) {
  return std::make_unique<ReduceGenerator>(step);
}

}  // namespace headrace::cuda
