// Scans and sorts.
#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/generator.h"
#include "gpu/source.h"

namespace headrace::cuda {
namespace {

constexpr int64_t kWordBytes = 8;

Dim rows_of(const ir::Step& step) {
  return product(std::span(step.core.shape()).first(step.core.rank() - 1));
}

MemoryRef workspace(const Dim& word) {
  return {.kind = MemoryRef::Kind::workspace, .byte_offset = word * kWordBytes};
}

LaunchShape one_thread_each(const Dim& count) {
  return {ceil_div(count, kBlockThreads), kBlockThreads};
}

Struct problem_of(KernelSource& source, const ir::Step& step) {
  const ir::Operand& input = step.operands[0];
  Struct problem(source, "Problem");
  problem.type("T", type_name(input.dtype()))
      .size("rows", rows_of(step))
      .size("columns", input.layout.shape.back())
      .pointer("input", memory_of(input), input.dtype());
  return problem;
}

class ScanGenerator final : public Generator {
 public:
  explicit ScanGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    KernelSource source("ordering.cuh", wide_index);
    const std::string problem = problem_of(source, step_)
                                    .pointer("output", output_memory(step_), step_.core.dtype())
                                    .reduction(step_.core.as<ir::Scan>()->op, step_.core.dtype())
                                    .define();
    return {std::move(source).finish("scan", {problem},
                                     one_thread_each(rows_of(step_) * kWarpThreads))};
  }

 private:
  const ir::Step& step_;
};

/// Of a merge sort. They suit only rows up to a length.
struct MergePasses {
  int count;

  std::string name() const { return text("passes{}", count); }
  bool operator==(const MergePasses&) const = default;
};

class ArgSortGenerator final : public Generator {
 public:
  explicit ArgSortGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const override { return MergePasses{1}; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    int passes = 1;
    for (int64_t sorted = kWays; sorted < planned.operands[0].shape.back(); sorted *= kWays)
      ++passes;
    return MergePasses{passes};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const int passes = variant.get<MergePasses>().count;
    const Dim columns = step_.operands[0].layout.shape.back();
    const Dim count = rows_of(step_) * columns;
    std::vector<Recipe> recipes;
    int64_t run = 1;
    for (int pass = 0; pass < passes; ++pass, run *= kWays) {
      const bool is_last = pass == passes - 1;
      // The two halves of the workspace take turns.
      const MemoryRef previous_order = workspace(count * ((pass + 1) % 2));
      const MemoryRef next_order = is_last ? output_memory(step_) : workspace(count * (pass % 2));
      KernelSource source("ordering.cuh", wide_index);
      const std::string problem = problem_of(source, step_)
                                      .constant("kWays", kWays)
                                      .flag("kDescending", step_.core.as<ir::ArgSort>()->descending)
                                      .size("run", run)
                                      .size("kept", is_last ? step_.core.dim(-1) : columns)
                                      .pointer("order", previous_order, DType::i64)
                                      .pointer("output", next_order, DType::i64)
                                      .define();
      recipes.push_back(std::move(source).finish("merge_runs", {problem}, one_thread_each(count)));
      recipes.back().workspace_bytes = count * 2 * kWordBytes;
    }
    return recipes;
  }

 private:
  static constexpr int64_t kWays = 16;

  const ir::Step& step_;
};

}  // namespace

std::unique_ptr<Generator> scan_generator(const ir::Step& step) {
  return std::make_unique<ScanGenerator>(step);
}
std::unique_ptr<Generator> argsort_generator(const ir::Step& step) {
  return std::make_unique<ArgSortGenerator>(step);
}

}  // namespace headrace::cuda
