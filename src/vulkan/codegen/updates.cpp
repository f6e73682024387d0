// Append and Scatter, which change some rows of a tensor.
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

class UpdateGenerator : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

 protected:
  /// `piece` elements are copied at once.
  Shader& define_copies(Shader& shader, int piece) const {
    const size_t bytes = piece * size_of(dtype());
    return shader.chunks(dtype())
        .constant("PIECE", piece)
        .macro("load_piece", text("load{}", bytes))
        .macro("store_piece", text("store{}", bytes));
  }

  /// For a kernel that loops over its items.
  Launch small_grid(const Dim& items) const {
    return one_thread_each(min(items, 2 * threads_that_fill()));
  }
};

class AppendGenerator final : public UpdateGenerator {
 public:
  using UpdateGenerator::UpdateGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const ir::Layout &past = operand(0).layout, &fresh = operand(1).layout;
    const ir::Layout& present = step().outputs[0].layout;
    const int piece = std::min(piece_of(past, dtype()), piece_of(fresh, dtype()));
    Shader shader = new_shader(wide_index);
    return {
        define_copies(shader, piece)
            .constant("PIECES", present.shape[3].sample() / piece)
            .extent("BATCHES", present.shape[0])
            .extent("HEADS", present.shape[1])
            .extent("ROWS", present.shape[2])
            .extent("PAST_ROWS", past.shape[2])
            .extent("FRESH_ROWS", fresh.shape[2])
            .address("PAST", memory_of(operand(0)))
            .address("FRESH", memory_of(operand(1)))
            .address("PRESENT", output_memory(step()))
            .line_function("past_line", past)
            .line_function("fresh_line", fresh)
            .line_function("present_line", present)
            .reader("read_start", operand(2))
            .finish("append.glsl", "append", small_grid(floor_div(product(present.shape), piece)))};
  }
};

class ScatterGenerator final : public UpdateGenerator {
 public:
  using UpdateGenerator::UpdateGenerator;

  // The order of a list varies between runs, and with it the rounding of floats.
  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Dim pieces = floor_div(step().core.element_count(), piece());
    std::vector recipes{kernel("prepare_scatter", small_grid(max(pieces, updates())), wide_index),
                        kernel("link_updates", one_thread_each(updates()), wide_index)};
    if (options().deterministic && is_float(dtype()) && combination())
      recipes.push_back(kernel("sort_lists", one_thread_each(updates()), wide_index));
    recipes.push_back(
        kernel("apply_updates", one_thread_each(updates() * step().core.dim(1)), wide_index));
    return recipes;
  }

 private:
  const Dim& updates() const { return operand(1).layout.shape.front(); }
  const std::optional<ir::ReduceOp>& combination() const {
    return step().core.as<ir::Scatter>()->combine;
  }

  /// Whether the data is one number throughout.
  bool is_uniform() const { return !is_dense(operand(0).layout); }

  int piece() const {
    const int widest = width_dividing(step().core.element_count(), chunk_elements(dtype()));
    return is_uniform() ? 1 : width_dividing(operand(0).layout.offset, widest);
  }

  Recipe kernel(std::string_view function, Launch launch, bool wide_index) const {
    constexpr int64_t kLinkBytes = 4;
    const Dim& rows = step().core.dim(0);
    const Dim list_bytes = (rows + updates()) * kLinkBytes;
    launch.workspace_bytes = list_bytes + updates();
    Shader shader = new_shader(wide_index);
    return define_copies(shader, piece())
        .reduction(combination().value_or(ir::ReduceOp::sum), dtype())
        .flag("COMBINES", combination().has_value())
        .flag("IS_UNIFORM", is_uniform())
        .extent("ROWS", rows)
        .extent("COLUMNS", step().core.dim(1))
        .extent("UPDATES", updates())
        .address("INPUT", memory_of(operand(0)))
        .address("OUTPUT", output_memory(step()))
        .address("HEADS", workspace_at())
        .address("LINKS", workspace_at(rows * kLinkBytes))
        .address("ENDS_LIST", workspace_at(list_bytes))
        .reader("read_target", operand(1))
        .reader("read_update", operand(2))
        .reader("read_output", output_memory(step()), dtype())
        .writer("write_output", output_memory(step()), dtype())
        .finish("scatter.glsl", function, launch);
  }
};

}  // namespace

std::unique_ptr<Generator> append_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<AppendGenerator>(step, options);
}

std::unique_ptr<Generator> scatter_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  return std::make_unique<ScatterGenerator>(step, options);
}

}  // namespace headrace::vulkan
