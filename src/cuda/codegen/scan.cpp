// Running reductions and compaction.
#include <array>
#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/lines.h"

namespace headrace::cuda {
namespace {

struct ScanTeam {
  enum class Kind : uint8_t { thread, warp, block, blocks };
  Kind kind;

  std::string name() const {
    return std::array{"across", "warp", "block", "parts"}.at(static_cast<size_t>(kind));
  }
  bool operator==(const ScanTeam&) const = default;
};

/// A kernel with a block for each part of a line. `describe` adds the rest of its problem.
template <class Describe>
Recipe parts_recipe(std::string_view function, const Lines& lines, bool splits, bool wide_index,
                    const Describe& describe) {
  const Dim part_length = splits ? lines.part_length() : lines.length();
  const Dim parts = splits ? ceil_div(lines.length(), part_length) : 1;
  KernelSource source("scan.cuh", wide_index);
  Struct problem = lines_problem(source, lines);
  describe(problem);
  const std::string argument = problem.size("parts", parts)
                                   .size("part_length", part_length)
                                   .value("totals", source.pointer(workspace_at(), "Running"))
                                   .define();
  Recipe recipe =
      std::move(source).finish(function, {argument}, {lines.count() * parts, kBlockThreads});
  if (splits) recipe.workspace_bytes = lines.count() * parts * int64_t{sizeof(int64_t)};
  return recipe;
}

class ScanGenerator final : public Generator {
 public:
  explicit ScanGenerator(const ir::Step& step)
      : step_(step), lines_{step.operands[0], step.core.as<ir::Scan>()->axis} {}

  Variant default_variant() const override { return ScanTeam{warp}; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kShortForThread = 16, kShortForWarp = 512, kShortForBlock = 8192;
    constexpr int64_t kLinesThatFillTheGpu = 512, kWarpsThatFillTheGpu = 8192;
    const auto [count, length, inner] = lines_.sizes(planned);
    const bool lie_side_by_side = inner >= kWarpThreads / 2 && count >= length;
    if (length <= kShortForThread || lie_side_by_side) return ScanTeam{thread};
    if (length <= kShortForWarp || count >= kWarpsThatFillTheGpu) return ScanTeam{warp};
    return ScanTeam{length <= kShortForBlock || count >= kLinesThatFillTheGpu ? block : blocks};
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {ScanTeam{thread}, ScanTeam{warp}, ScanTeam{block}, ScanTeam{blocks}};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const DType dtype = step_.core.dtype();
    const auto describe = [&](Struct& problem) {
      problem.type("Running", "Wide<T>")
          .type("Total", is_float(dtype) ? "f64" : "Wide<T>")
          .pointer("output", output_memory(step_), dtype)
          .reduction(step_.core.as<ir::Scan>()->op, dtype);
    };
    const auto kind = variant.get<ScanTeam>().kind;
    if (kind == block) return {parts_recipe("scan_parts", lines_, false, wide_index, describe)};
    if (kind == blocks) {
      return {parts_recipe("total_parts", lines_, true, wide_index, describe),
              parts_recipe("scan_parts", lines_, true, wide_index, describe)};
    }
    KernelSource source("scan.cuh", wide_index);
    Struct problem = lines_problem(source, lines_);
    describe(problem);
    const std::vector arguments{problem.define()};
    if (kind == warp)
      return {std::move(source).finish("scan_by_warp", arguments,
                                       one_thread_each(lines_.count() * kWarpThreads))};
    constexpr int kThreads = 64;  // Small blocks spread few lines over many multiprocessors.
    return {std::move(source).finish("scan_across", arguments,
                                     {ceil_div(lines_.count(), kThreads), kThreads})};
  }

 private:
  using enum ScanTeam::Kind;

  const ir::Step& step_;
  Lines lines_;
};

class CompactGenerator final : public Generator {
 public:
  explicit CompactGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Lines mask{step_.operands[0], 0};
    const auto describe = [&](Struct& problem) {
      problem.type("Running", "Index")
          .size("count", step_.core.dim(0))
          .pointer("output", output_memory(step_), DType::i64)
          .reduction(ir::ReduceOp::sum, DType::i64);
    };
    return {parts_recipe("total_parts", mask, true, wide_index, describe),
            parts_recipe("compact_parts", mask, true, wide_index, describe)};
  }

 private:
  const ir::Step& step_;
};

}  // namespace

std::unique_ptr<Generator> scan_generator(const ir::Step& step) {
  return std::make_unique<ScanGenerator>(step);
}

std::unique_ptr<Generator> compact_generator(const ir::Step& step) {
  return std::make_unique<CompactGenerator>(step);
}

}  // namespace headrace::cuda
