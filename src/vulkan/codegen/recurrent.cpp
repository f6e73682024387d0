// Recurrent cells and linear attention.
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// For a dot product of `size`: no more than can exchange values without a barrier.
int team_for(int64_t size, const Features& features) {
  constexpr int64_t kTermsEach = 4;
  return power_of_two_for(ceil_div(size, kTermsEach), 1, subgroup_size(features));
}

class RecurrentGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr int kFewestThreads = 64, kMostThreads = 512, kKeptStates = 3;
    const ir::Recurrent& cell = *step().core.as<ir::Recurrent>();
    const DType wide = accumulation_type(dtype());
    const int64_t size = step().core.dim(3).sample();
    const int team = team_for(size, features());
    const bool has_lengths = step().operands.size() > 4;
    Shader shader = new_shader(wide_index);
    for (size_t i = 0; i < cell.activations.size(); ++i) {
      const auto [kind, alpha, beta] = cell.activations.at(i);
      shader.macro(text("ACTIVATION_{}", i),
                   text("{}, {}, {}", static_cast<int>(kind), shader.number(wide, alpha, 0),
                        shader.number(wide, beta, 0)));
    }
    if (has_lengths) shader.reader("read_length", operand(4));
    const Dim blocks = step().core.dim(1) * step().core.dim(2);
    const Launch launch{
        blocks, power_of_two_for(cell.gates() * size * team, kFewestThreads, kMostThreads),
        blocks * ((kKeptStates + cell.gates()) * size * static_cast<int64_t>(size_of(wide)))};
    return {shader.coherent()
                .teams(team)
                .type("Sum", wide)
                .constant("CELL", static_cast<int>(cell.cell))
                .constant("GATES", cell.gates())
                .constant("STATES", cell.states())
                .constant("SIZE", size)
                .constant("DIRECTIONS", step().core.dim(1).sample())
                .flag("BACKWARD", cell.backward)
                .flag("HAS_LENGTHS", has_lengths)
                .real("CLIP", cell.clip, wide)
                .extent("VECTORS", operand(2).layout.shape[1])
                .extent("STEPS", operand(0).layout.shape[0])
                .extent("BATCH", step().core.dim(2))
                .reader("read_input", operand(0))
                .reader("read_weight", operand(1))
                .reader("read_vector", operand(2))
                .reader("read_initial", operand(3))
                .reader("read_kept", workspace_at(), wide)
                .writer("write_kept", workspace_at(), wide)
                .writer("write_output", output_memory(step()), dtype())
                .finish("recurrent.glsl", "recurrent", launch)};
  }
};

class LinearAttentionGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Shape& queries = operand(0).layout.shape;
    const Dim heads = queries[0] * queries[1];
    const int team = team_for(queries[4].sample(), features());
    const bool corrects = step().operands.size() > 5;
    Shader shader = new_shader(wide_index);
    if (corrects) shader.reader("read_rate", operand(5));
    return {shader.teams(team)
                .constant("HEAD_SIZE", queries[4].sample())
                .flag("CORRECTS", corrects)
                .flag("KEEPS_STATES", step().core.as<ir::LinearAttention>()->keeps_states)
                .extent("HEADS", heads)
                .extent("TOKENS", queries[2])
                .extent("GROUP", queries[3])
                .extent("ROWS", step().core.dim(2))
                .extent("COLUMNS", step().core.dim(3))
                .reader("read_query", operand(0))
                .reader("read_key", operand(1))
                .reader("read_decay", operand(2))
                .reader("read_value", operand(3))
                .reader("read_initial", operand(4))
                .writer("write_output", output_memory(step()), DType::f32)
                .finish("linear_attention.glsl", "linear_attention",
                        one_thread_each(heads * step().core.dim(3) * team))};
  }
};

}  // namespace

std::unique_ptr<Generator> recurrent_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<RecurrentGenerator>(step, options);
}

std::unique_ptr<Generator> linear_attention_generator(const ir::Step& step,
                                                      const GeneratorOptions& options) {
  return std::make_unique<LinearAttentionGenerator>(step, options);
}

}  // namespace headrace::vulkan
