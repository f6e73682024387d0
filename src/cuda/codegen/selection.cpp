// Arg-reductions and sorts.
#include <algorithm>
#include <utility>

#include "cuda/codegen/lines.h"
#include "gpu/sort_generator.h"

namespace headrace::cuda {
namespace {

const char* key_type(const ir::Step& step) { return has_wide_keys(step) ? "u64" : "u32"; }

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
    const std::string problem = lines_problem(source, lines_)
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

class ArgSortGenerator final : public SortGenerator {
 public:
  using SortGenerator::SortGenerator;

 private:
  Struct problem(KernelSource& source, const SortedRuns& next) const {
    Struct problem(source, "Problem");
    problem.type("Key", key_type(step()))
        .flag("kIsLast", next.are_last)
        .size("rows", rows())
        .size("columns", columns())
        .size("runs", next.count)
        .size("kept", next.kept)
        .value("next", source.pointer(next.place, "Entry<Key>"))
        .pointer("output", output_memory(step()), DType::i64);
    return problem;
  }

  Recipe sort_tiles(const SortedRuns& next, bool wide_index) const override {
    const ir::Operand& input = step().operands[0];
    const int tile = static_cast<int>(next.span);
    const int threads = std::max(tile / 2, kBlockThreads / 2);
    KernelSource source("selection.cuh", wide_index);
    const std::string argument = problem(source, next)
                                     .constant("kTile", tile)
                                     .constant("kThreads", threads)
                                     .flag("kDescending", step().core.as<ir::ArgSort>()->descending)
                                     .pointer("input", memory_of(input), input.dtype())
                                     .define();
    const Dim blocks = ceil_div(rows() * next.count, 2 * threads / tile);
    return std::move(source).finish("sort_tiles", {argument}, {blocks, threads});
  }

  Recipe merge_runs(const SortedRuns& given, const SortedRuns& next,
                    bool wide_index) const override {
    KernelSource source("selection.cuh", wide_index);
    const std::string argument = problem(source, next)
                                     .constant("kWays", kWays)
                                     .value("given_span", source.integer(given.span))
                                     .size("given_runs", given.count)
                                     .size("given_kept", given.kept)
                                     .value("given", source.pointer(given.place, "Entry<Key>"))
                                     .define();
    Recipe recipe =
        std::move(source).finish("merge_runs", {argument}, one_thread_each(entries_in(given)));
    recipe.relies_on_cache = true;
    return recipe;
  }
};

}  // namespace

std::unique_ptr<Generator> arg_reduce_generator(const ir::Step& step) {
  return std::make_unique<ArgReduceGenerator>(step);
}

std::unique_ptr<Generator> argsort_generator(const ir::Step& step) {
  return std::make_unique<ArgSortGenerator>(step);
}

}  // namespace headrace::cuda
