// What works along the lines of one axis: scans, compaction, arg-reductions and sorts.
#include "gpu/lines.h"

#include "gpu/sort_generator.h"
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// The threads that share a line, or a part of one.
struct LineTeam {
  int threads;
  bool splits = false;

  std::string name() const { return text("team{}{}", threads, splits ? "/parts" : ""); }
  bool operator==(const LineTeam&) const = default;
};

class LinesGenerator : public StepGenerator {
 public:
  LinesGenerator(const ir::Step& step, const GeneratorOptions& options, int axis)
      : StepGenerator(step, options), lines_{step.operands[0], axis} {}

  Variant default_variant() const final { return kSmallTeam; }

  Variant choose_variant(const plan::PlannedStep& planned) const final {
    constexpr int64_t kShortForThread = 32, kShortForSmallTeam = 1024, kShortForBlock = 8192;
    constexpr int64_t kFewestSideBySide = 16;
    const auto [count, length, inner] = lines_.sizes(planned);
    if (length <= kShortForThread || (inner >= kFewestSideBySide && count >= length))
      return kThread;
    if (length <= kShortForSmallTeam) return kSmallTeam;
    return length <= kShortForBlock || count * kBlockThreads >= threads_that_fill() ? kBlock
                                                                                    : kBlocks;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const final {
    return {kThread, kSmallTeam, kBlock, kBlocks};
  }

 protected:
  const Lines& lines() const { return lines_; }
  Dim part_length(const LineTeam& team) const {
    return team.splits ? lines_.part_length() : lines_.length();
  }
  Dim parts(const LineTeam& team) const {
    return team.splits ? ceil_div(lines_.length(), part_length(team)) : 1;
  }

  /// As kernels/lines.glsl takes them. Returns a launch with a team for each part.
  Launch define_lines(Shader& shader, int threads, const Dim& parts, const Dim& part_length) const {
    shader.teams(threads)
        .extent("LINES", lines_.count())
        .extent("LENGTH", lines_.length())
        .extent("INNER", lines_.inner())
        .extent("PARTS", parts)
        .extent("PART_LENGTH", part_length)
        .reader("read_input", operand(0))
        .writer("write_output", output_memory(step()), dtype());
    return one_thread_each(lines_.count() * parts * threads);
  }

 private:
  static constexpr LineTeam kThread{1};
  static constexpr LineTeam kSmallTeam{32};
  static constexpr LineTeam kBlock{kBlockThreads};
  static constexpr LineTeam kBlocks{kBlockThreads, true};

  Lines lines_;
};

/// A compaction is a running count.
class ScanGenerator final : public LinesGenerator {
 public:
  using LinesGenerator::LinesGenerator;

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto team = variant.get<LineTeam>();
    std::vector<Recipe> recipes;
    if (team.splits) recipes.push_back(kernel("total_parts", team, wide_index));
    recipes.push_back(kernel("scan_parts", team, wide_index));
    return recipes;
  }

 private:
  Recipe kernel(std::string_view function, const LineTeam& team, bool wide_index) const {
    const auto* scan = step().core.as<ir::Scan>();
    const DType total = accumulation_type(dtype());
    Shader shader = new_shader(wide_index);
    Launch launch = define_lines(shader, team.threads, parts(team), part_length(team));
    if (team.splits)
      launch.workspace_bytes = lines().count() * parts(team) * static_cast<int64_t>(size_of(total));
    return shader.reduction(scan != nullptr ? scan->op : ir::ReduceOp::sum, dtype())
        .flag("COMPACTS", scan == nullptr)
        .extent("COUNT", step().core.dim(0))
        .reader("read_total", workspace_at(), total)
        .writer("write_total", workspace_at(), total)
        .finish("scan.glsl", function, launch);
  }
};

/// As kernels/entries.glsl takes them.
Shader& define_entries(Shader& shader, const ir::Step& step, bool wide_index) {
  return shader.type("Key", has_wide_keys(step) ? DType::u64 : DType::u32)
      .constant("ENTRY_BYTES", entry_bytes(step, wide_index));
}

class ArgReduceGenerator final : public LinesGenerator {
 public:
  using LinesGenerator::LinesGenerator;

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto team = variant.get<LineTeam>();
    std::vector recipes{search(team, /*reads_parts=*/false, wide_index)};
    if (team.splits) recipes.push_back(search(team, /*reads_parts=*/true, wide_index));
    return recipes;
  }

 private:
  Recipe search(const LineTeam& team, bool reads_parts, bool wide_index) const {
    const auto& how = *step().core.as<ir::ArgReduce>();
    Shader shader = new_shader(wide_index);
    Launch launch = reads_parts
                        ? define_lines(shader, team.threads, 1, parts(team))
                        : define_lines(shader, team.threads, parts(team), part_length(team));
    if (team.splits)
      launch.workspace_bytes = lines().count() * parts(team) * entry_bytes(step(), wide_index);
    return define_entries(shader, step(), wide_index)
        .flag("HAS_NAN", is_float(operand(0).dtype()))
        .flag("FINDS_MAXIMUM", how.op == ir::ReduceOp::maximum)
        .flag("TAKES_LAST", how.takes_last)
        .flag("READS_PARTS", reads_parts)
        .flag("WRITES_PARTS", team.splits && !reads_parts)
        .address("BESTS", workspace_at())
        .finish("arg_reduce.glsl", "arg_reduce", launch);
  }
};

class ArgSortGenerator final : public SortGenerator {
 public:
  ArgSortGenerator(const ir::Step& step, const GeneratorOptions& options)
      : SortGenerator(step), features_(options.features) {}

 private:
  Shader& define_pass(Shader& shader, const SortedRuns& next, bool wide_index) const {
    return define_entries(shader, step(), wide_index)
        .flag("IS_LAST", next.are_last)
        .extent("ROWS", rows())
        .extent("COLUMNS", columns())
        .extent("RUNS", next.count)
        .extent("KEPT", next.kept)
        .address("NEXT", next.place)
        .writer("write_output", output_memory(step()), DType::i64);
  }

  Recipe sort_tiles(const SortedRuns& next, bool wide_index) const override {
    const int tile = static_cast<int>(next.span), threads = std::max(tile, kBlockThreads) / 2;
    Shader shader(step(), features_, wide_index);
    return define_pass(shader, next, wide_index)
        .constant("TILE", tile)
        .flag("DESCENDING", step().core.as<ir::ArgSort>()->descending)
        .reader("read_input", step().operands[0])
        .finish("sort.glsl", "sort_tiles",
                {ceil_div(rows() * next.count, 2 * threads / tile), threads});
  }

  Recipe merge_runs(const SortedRuns& given, const SortedRuns& next,
                    bool wide_index) const override {
    Shader shader(step(), features_, wide_index);
    return define_pass(shader, next, wide_index)
        .constant("WAYS", kWays)
        .macro("GIVEN_SPAN", shader.integer(given.span))
        .extent("GIVEN_RUNS", given.count)
        .extent("GIVEN_KEPT", given.kept)
        .address("GIVEN", given.place)
        .finish("sort.glsl", "merge_runs", one_thread_each(entries_in(given)));
  }

  Features features_;
};

}  // namespace

std::unique_ptr<Generator> scan_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<ScanGenerator>(step, options, step.core.as<ir::Scan>()->axis);
}

std::unique_ptr<Generator> compact_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  return std::make_unique<ScanGenerator>(step, options, 0);
}

std::unique_ptr<Generator> arg_reduce_generator(const ir::Step& step,
                                                const GeneratorOptions& options) {
  return std::make_unique<ArgReduceGenerator>(step, options, step.core.as<ir::ArgReduce>()->axis);
}

std::unique_ptr<Generator> argsort_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  return std::make_unique<ArgSortGenerator>(step, options);
}

}  // namespace headrace::vulkan
