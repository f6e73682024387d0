// Arg-reductions and sorts.
#include <algorithm>
#include <utility>

#include "cuda/codegen/lines.h"

namespace headrace::cuda {
namespace {

bool has_wide_keys(const ir::Step& step) {
  return size_of(step.operands[0].dtype()) > sizeof(uint32_t);
}
const char* key_type(const ir::Step& step) { return has_wide_keys(step) ? "u64" : "u32"; }
int64_t entry_bytes(const ir::Step& step, bool wide_index) {
  return has_wide_keys(step) || wide_index ? 16 : 8;
}

/// The threads that search a line, or a part of one.
struct SearchTeam {
  int threads;
  bool splits = false;

  std::string name() const { return text("team{}{}", threads, splits ? "/parts" : ""); }
  bool operator==(const SearchTeam&) const = default;
};

class ArgReduceGenerator final : public Generator {
 public:
  explicit ArgReduceGenerator(const ir::Step& step)
      : step_(step), lines_{step.operands[0], step.core.as<ir::ArgReduce>()->axis} {}

  Variant default_variant() const override { return kByWarp; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kShortForThread = 32, kShortForWarp = 1024, kShortForBlock = 16384;
    constexpr int64_t kLinesThatFillTheGpu = 512;
    const auto [count, length, inner] = lines_.sizes(planned);
    const bool lie_side_by_side = inner >= kWarpThreads / 2 && count >= kWarpThreads * length;
    if (length <= kShortForThread || lie_side_by_side) return kByThread;
    if (length <= kShortForWarp) return kByWarp;
    return length <= kShortForBlock || count >= kLinesThatFillTheGpu ? kByBlock : kByParts;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kByThread, kByWarp, kByBlock, kByParts};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto team = variant.get<SearchTeam>();
    std::vector recipes{search(team, /*reads_parts=*/false, wide_index)};
    if (team.splits) recipes.push_back(search(team, /*reads_parts=*/true, wide_index));
    return recipes;
  }

 private:
  static constexpr SearchTeam kByThread{1};
  static constexpr SearchTeam kByWarp{kWarpThreads};
  static constexpr SearchTeam kByBlock{kBlockThreads};
  static constexpr SearchTeam kByParts{kBlockThreads, true};

  Recipe search(const SearchTeam& team, bool reads_parts, bool wide_index) const {
    const auto& how = *step_.core.as<ir::ArgReduce>();
    const Dim part_length = team.splits ? lines_.part_length() : lines_.length();
    const Dim parts = team.splits ? ceil_div(lines_.length(), part_length) : 1;
    KernelSource source("selection.cuh", wide_index);
    const std::string problem = lines_.problem(source)
                                    .type("Key", key_type(step_))
                                    .constant("kTeam", team.threads)
                                    .flag("kFindsMaximum", how.op == ir::ReduceOp::maximum)
                                    .flag("kTakesLast", how.takes_last)
                                    .flag("kReadsParts", reads_parts)
                                    .flag("kWritesParts", team.splits && !reads_parts)
                                    .size("parts", parts)
                                    .size("part_length", part_length)
                                    .value("bests", source.pointer(workspace_at(), "Entry<Key>"))
                                    .pointer("output", output_memory(step_), DType::i64)
                                    .define();
    const Dim teams = lines_.count() * (reads_parts ? 1 : parts);
    Recipe recipe =
        std::move(source).finish("arg_reduce", {problem}, one_thread_each(teams * team.threads));
    if (team.splits)
      recipe.workspace_bytes = lines_.count() * parts * entry_bytes(step_, wide_index);
    return recipe;
  }

  const ir::Step& step_;
  Lines lines_;
};

/// It suits only rows up to a length.
struct SortPasses {
  int tile;
  int merges;

  std::string name() const { return text("tile{}/merges{}", tile, merges); }
  bool operator==(const SortPasses&) const = default;
};

class ArgSortGenerator final : public Generator {
 public:
  explicit ArgSortGenerator(const ir::Step& step)
      : step_(step),
        columns_(step.operands[0].layout.shape.back()),
        rows_(product(std::span(step.core.shape()).first(step.core.rank() - 1))) {}

  Variant default_variant() const override { return passes_for(columns_.sample()); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    return passes_for(planned.operands[0].shape.back());
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto [tile, merges] = variant.get<SortPasses>();
    // The two halves of the workspace take turns.
    Dim half_bytes = 0;
    for (int64_t pass = 0, span = tile; pass < merges; ++pass, span *= kWays)
      half_bytes = max(half_bytes, entries_in_runs(span) * entry_bytes(step_, wide_index));
    const auto half = [&](int pass) { return workspace_at(half_bytes * (pass % 2)); };

    std::vector<Recipe> recipes;
    int64_t span = tile;
    for (int pass = 0; pass <= merges; ++pass, span *= kWays) {
      KernelSource source("selection.cuh", wide_index);
      Struct problem(source, "Problem");
      problem.type("Key", key_type(step_))
          .flag("kIsLast", pass == merges)
          .size("rows", rows_)
          .size("columns", columns_)
          .size("runs", runs_of(span))
          .size("kept", kept_of(span))
          .value("next", source.pointer(half(pass), "Entry<Key>"))
          .pointer("output", output_memory(step_), DType::i64);
      recipes.push_back(pass == 0 ? sort_tiles(source, problem, tile)
                                  : merge_runs(source, problem, span / kWays, half(pass - 1)));
      recipes.back().workspace_bytes = 2 * half_bytes;
    }
    return recipes;
  }

 private:
  static constexpr int kWays = 8;
  static constexpr int kSmallestTile = 16;
  static constexpr int kLargestTile = 1024;

  static SortPasses passes_for(int64_t columns) {
    SortPasses passes{kSmallestTile, 0};
    while (passes.tile < std::min<int64_t>(columns, kLargestTile)) passes.tile *= 4;
    for (int64_t span = passes.tile; span < columns; span *= kWays) ++passes.merges;
    return passes;
  }

  // Of runs that each stand for `span` columns.
  Dim runs_of(int64_t span) const { return ceil_div(columns_, span); }
  Dim kept_of(int64_t span) const { return min(step_.core.dim(-1), span); }
  Dim entries_in_runs(int64_t span) const { return rows_ * runs_of(span) * kept_of(span); }

  Recipe sort_tiles(KernelSource& source, Struct& problem, int tile) const {
    const ir::Operand& input = step_.operands[0];
    const int threads = std::max(tile / 2, kBlockThreads / 2);
    const std::string argument = problem.constant("kTile", tile)
                                     .constant("kThreads", threads)
                                     .flag("kDescending", step_.core.as<ir::ArgSort>()->descending)
                                     .pointer("input", memory_of(input), input.dtype())
                                     .define();
    const Dim blocks = ceil_div(rows_ * runs_of(tile), 2 * threads / tile);
    return std::move(source).finish("sort_tiles", {argument}, {blocks, threads});
  }

  Recipe merge_runs(KernelSource& source, Struct& problem, int64_t span,
                    const MemoryRef& given) const {
    const std::string argument = problem.constant("kWays", kWays)
                                     .value("given_span", source.integer(span))
                                     .size("given_runs", runs_of(span))
                                     .size("given_kept", kept_of(span))
                                     .value("given", source.pointer(given, "Entry<Key>"))
                                     .define();
    Recipe recipe =
        std::move(source).finish("merge_runs", {argument}, one_thread_each(entries_in_runs(span)));
    recipe.relies_on_cache = true;
    return recipe;
  }

  const ir::Step& step_;
  Dim columns_;
  Dim rows_;
};

}  // namespace

std::unique_ptr<Generator> arg_reduce_generator(const ir::Step& step) {
  return std::make_unique<ArgReduceGenerator>(step);
}

std::unique_ptr<Generator> argsort_generator(const ir::Step& step) {
  return std::make_unique<ArgSortGenerator>(step);
}

}  // namespace headrace::cuda
