// Recurrent cells and linear attention.
#include <algorithm>
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {
namespace {

/// Gives `problem` a pointer to each operand that the step has, and to its output.
void add_pointers(Struct& problem, const ir::Step& step, std::span<const char* const> names) {
  for (size_t i = 0; i < step.operands.size(); ++i) {
    problem.pointer(names[i], memory_of(step.operands[i]), step.operands[i].dtype());
  }
  problem.pointer("output", output_memory(step), step.core.dtype());
}

std::string as_source(const ir::Activation& activation) {
  return text("Activation{{ActivationKind({}), {}, {}}}", static_cast<int>(activation.kind),
              literal(DType::f32, activation.alpha, 0), literal(DType::f32, activation.beta, 0));
}

/// The sequences that a cluster of blocks takes, which share its reads of the weights.
struct SequenceGroup {
  int sequences;

  std::string name() const { return text("sequences{}", sequences); }
  bool operator==(const SequenceGroup&) const = default;
};

constexpr SequenceGroup kOneSequence{1};
constexpr SequenceGroup kFourSequences{4};

/// A warp takes one hidden unit at a time.
constexpr int64_t kMostWarpsPerBlock = 32;

/// More hidden units than one block has warps are shared among a cluster, where there are clusters.
int cluster_blocks_for(int64_t hidden_size, const Architecture& architecture) {
  constexpr int kClusterBlocks = 8;
  const bool has_clusters = architecture.compute_capability >= kHopper;
  return has_clusters && hidden_size > kMostWarpsPerBlock ? kClusterBlocks : 1;
}

class RecurrentGenerator final : public Generator {
 public:
  RecurrentGenerator(const ir::Step& step, const Architecture& architecture)
      : step_(step),
        architecture_(architecture),
        hidden_size_(step.core.dim(3).sample()),
        cluster_blocks_(cluster_blocks_for(hidden_size_, architecture)) {}

  Variant default_variant() const override { return kOneSequence; }

  // Sequences share their reads of the weights only once the GPU is full without that.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t blocks = planned.core_shape[1] * planned.core_shape[2] * cluster_blocks_;
    return blocks > architecture_.multiprocessors ? kFourSequences : kOneSequence;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kOneSequence, kFourSequences};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    constexpr int64_t kSlabs = 4;
    const ir::Recurrent& cell = *step_.core.as<ir::Recurrent>();
    const DType dtype = step_.core.dtype();
    const DType wide = accumulation_type(dtype);
    const int64_t rows = variant.get<SequenceGroup>().sequences;
    const int64_t units = ceil_div(hidden_size_, cluster_blocks_);
    const int64_t directions = step_.core.dim(1).sample();
    const Dim& batch = step_.core.dim(2);
    const int64_t weight_bytes =
        cell.gates() * units * hidden_size_ * static_cast<int64_t>(size_of(dtype));
    const bool staged = weight_bytes <= architecture_.shared_bytes_per_block;
    // A lane loads vectors, as long as they leave no other lane idle.
    int width = width_dividing(step_.operands[1].layout.offset,
                               width_dividing(hidden_size_, full_width(wide)));
    while (width > 1 && hidden_size_ < int64_t{width} * kWarpThreads) width /= 2;

    KernelSource source("recurrent.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype))
        .constant("kCell", static_cast<int>(cell.cell))
        .constant("kGates", cell.gates())
        .constant("kSize", hidden_size_)
        .constant("kDirections", directions)
        .constant("kRows", rows)
        .constant("kWidth", width)
        .constant("kCluster", cluster_blocks_)
        .flag("kStaged", staged)
        .flag("kBackward", cell.backward)
        .flag("kHasLengths", step_.operands.size() > 4)
        .size("steps", step_.operands[0].layout.shape[0])
        .size("batch", batch)
        .value("clip", literal(DType::f32, cell.clip, 0))
        .value("f", as_source(cell.activations[0]))
        .value("g", as_source(cell.activations[1]))
        .value("h", as_source(cell.activations[2]))
        .pointer("workspace", {.kind = MemoryRef::Kind::workspace}, wide);
    add_pointers(problem, step_, std::array{"input", "weights", "vectors", "initial", "lengths"});
    const std::string argument = problem.define();
    Recipe recipe = std::move(source).finish(
        "recurrent", {argument},
        {.blocks = ceil_div(batch, rows) * directions * cluster_blocks_,
         .threads =
             static_cast<int>(kWarpThreads * std::clamp<int64_t>(units, 1, kMostWarpsPerBlock)),
         .shared_bytes = staged ? static_cast<int>(weight_bytes) : 0,
         .cluster_blocks = cluster_blocks_});
    recipe.relies_on_cache = !staged;
    recipe.workspace_bytes =
        batch * (kSlabs * directions * hidden_size_ * static_cast<int64_t>(size_of(wide)));
    return {recipe};
  }

 private:
  const ir::Step& step_;
  Architecture architecture_;
  int64_t hidden_size_;
  int cluster_blocks_;
};

class LinearAttentionGenerator final : public Generator {
 public:
  explicit LinearAttentionGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Shape& queries = step_.operands[0].layout.shape;
    const Dim heads = queries[0] * queries[1];
    const Dim width = step_.core.dim(3);
    KernelSource source("recurrent.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.constant("kHeadSize", queries[4].sample())
        .flag("kCorrects", step_.operands.size() > 5)
        .flag("kKeepsStates", step_.core.as<ir::LinearAttention>()->keeps_states)
        .size("heads", heads)
        .size("tokens", queries[2])
        .size("group", queries[3])
        .size("rows", step_.core.dim(2))
        .size("width", width);
    add_pointers(problem, step_,
                 std::array{"queries", "keys", "decays", "values", "initial", "rates"});
    const std::string argument = problem.define();
    return {std::move(source).finish(
        "linear_attention", {argument},
        {ceil_div(heads * width * kWarpThreads, kBlockThreads), kBlockThreads})};
  }

 private:
  const ir::Step& step_;
};

}  // namespace

std::unique_ptr<Generator> recurrent_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<RecurrentGenerator>(step, options.architecture);
}

std::unique_ptr<Generator> linear_attention_generator(const ir::Step& step) {
  return std::make_unique<LinearAttentionGenerator>(step);
}

}  // namespace headrace::cuda
