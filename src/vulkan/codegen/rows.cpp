// Reductions and normalisations.
#include "vulkan/codegen/families.h"
#include "vulkan/codegen/formulas.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

int row_width(const ir::Step& step) {
  return width_dividing(step.prologue.shape.back(), full_width(step.core.dtype()));
}

/// The threads that share a row, and the vectors that each holds; none if the row is streamed.
struct NormTeam {
  int threads;
  int held = 0;

  std::string name() const { return text("team{}/held{}", threads, held); }
  bool operator==(const NormTeam&) const = default;
};

class NormalizeGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  Variant default_variant() const override { return kStreamed; }

  // A few rows cost only latency, which more threads for each cut.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int kMostHeld = 4;
    const int64_t vectors = planned.prologue_shape.back() / row_width(step());
    if (vectors > int64_t{kMostHeld} * kStreamed.threads) return kStreamed;
    const bool is_latency_bound =
        count_elements(planned.prologue_shape) / row_width(step()) < threads_that_fill();
    const int threads =
        power_of_two_for(ceil_div(vectors, is_latency_bound ? 1 : kMostHeld), 1, kStreamed.threads);
    return NormTeam{threads, power_of_two_for(ceil_div(vectors, threads), 1, kMostHeld)};
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    return {choose_variant(planned), kStreamed};
  }

  bool is_right_for(const Variant& variant, const plan::PlannedStep& planned) const override {
    const auto [threads, held] = variant.get<NormTeam>();
    return held == 0 ||
           planned.prologue_shape.back() <= int64_t{threads} * held * row_width(step());
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    constexpr int kFewestThreads = 128;
    const auto team = variant.get<NormTeam>();
    const auto& norm = *step().core.as<ir::Normalize>();
    const int threads = std::max(team.threads, kFewestThreads);
    const Dim rows = row_count(step().prologue);
    Shader shader = new_shader(wide_index);
    define_formula(shader, "prologue", step(), step().prologue, row_width(step()));
    define_epilogue(shader, step(), row_width(step()));
    return {shader.teams(team.threads)
                .type("Sum", dtype())
                .constant("HELD", team.held)
                .flag("SOFTMAX", norm.kind == ir::NormKind::softmax)
                .flag("LOG_SOFTMAX", norm.kind == ir::NormKind::log_softmax)
                .flag("CENTRES", norm.kind == ir::NormKind::standard)
                .real("EPSILON", norm.epsilon, dtype())
                .extent("ROWS", rows)
                .extent("COLUMNS", step().prologue.shape.back())
                .finish("normalize.glsl", "normalize_rows",
                        {ceil_div(rows, threads / team.threads), threads})};
  }

 private:
  static constexpr NormTeam kStreamed{512};
};

struct ReduceTeam {
  int threads;
  bool across = false;  ///< The rows lie side by side.
  int parts = 1;        ///< For a few long rows.

  std::string name() const {
    return text("team{}{}/parts{}", threads, across ? "/across" : "", parts);
  }
  bool operator==(const ReduceTeam&) const = default;
};

class ReduceGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  Variant default_variant() const override { return ReduceTeam{kRowsAcross}; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int kLoadsEach = 4, kLoadsThatRepayParts = 32, kMostParts = 512, kStep = 8;
    const int64_t rows = count_elements(planned.epilogue_shape);
    const bool across = rows >= kRowsAcross / 2 && lie_side_by_side(planned);
    const int64_t loads = planned.prologue_shape.back() / row_width(step());
    ReduceTeam team{power_of_two_for(ceil_div(loads, kLoadsEach), 1,
                                     kBlockThreads / (across ? kRowsAcross : 1)),
                    across};
    while (team.parts < kMostParts && rows * team.threads * team.parts < threads_that_fill() &&
           loads >= int64_t{team.threads} * team.parts * kLoadsThatRepayParts)
      team.parts *= kStep;
    return team;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    return {choose_variant(planned), ReduceTeam{kRowsAcross}, ReduceTeam{4, true, 8}};
  }

  bool is_right_for(const Variant& /*variant*/,
                    const plan::PlannedStep& /*planned*/) const override {
    return true;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto team = variant.get<ReduceTeam>();
    Shader first = new_shader(wide_index);
    define_formula(first, "prologue", step(), step().prologue, row_width(step()));
    std::vector recipes{reduce(first, team, step().prologue.shape.back(), row_width(step()))};
    if (team.parts == 1) return recipes;

    Shader second = new_shader(wide_index);
    const std::string rows = second.size(row_count(step().prologue));
    second.vector_reader("read_total", workspace_at(), accumulation_type(dtype()), 1)
        .macro("prologue(row, column)", text("read_total(column * {} + row)", rows));
    recipes.push_back(reduce(second, {std::min(team.parts, kRowsAcross)}, team.parts, 1));
    return recipes;
  }

 private:
  static constexpr int kRowsAcross = 32;

  /// Whether the prologue reads adjacent elements for adjacent rows, and not for adjacent columns.
  bool lie_side_by_side(const plan::PlannedStep& planned) const {
    const size_t columns = planned.prologue_shape.size() - 1;
    return std::ranges::any_of(
        step().prologue.instructions, [&](const ir::Instruction& instruction) {
          if (instruction.kind != ir::Instruction::Kind::load) return false;
          const std::span<const int64_t> strides = planned.operands[instruction.operand].strides;
          return std::abs(strides[columns]) > 1 &&
                 std::ranges::count(strides.first(columns), 1) > 0;
        });
  }

  Recipe reduce(Shader& shader, const ReduceTeam& team, const Dim& columns, int width) const {
    const DType total = accumulation_type(dtype());
    const Dim rows = row_count(step().prologue), teams = rows * team.parts;
    Launch launch = one_thread_each(teams * team.threads);
    if (team.parts > 1) {
      shader.writer("write_total", workspace_at(), total);
      launch.workspace_bytes = teams * static_cast<int64_t>(size_of(total));
    } else {
      define_epilogue(shader, step(), 1);
    }
    return shader.teams(team.threads, team.across)
        .reduction(step().core.as<ir::Reduce>()->op, dtype())
        .constant("READ_WIDTH", width)
        .constant("PARTS", team.parts)
        .extent("ROWS", rows)
        .extent("COLUMNS", columns)
        .extent("PART_COLUMNS", ceil_div(columns, int64_t{team.parts} * width) * width)
        .finish("reduce.glsl", "reduce", launch);
  }
};

}  // namespace

std::unique_ptr<Generator> reduce_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<ReduceGenerator>(step, options);
}

std::unique_ptr<Generator> normalize_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<NormalizeGenerator>(step, options);
}

}  // namespace headrace::vulkan
