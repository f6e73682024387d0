#include "cpu/conv/windows.h"

#include "base/dtype.h"
#include "cpu/formula/epilogue.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

void transpose_weights(const void* weights, const ir::Value& like, float* target) {
  const int64_t channels = like.dim(0).sample();
  const int64_t taps = like.element_count().sample() / channels;
  load_block(as_matrix(weights, like.dtype(), taps).transposed(), target, channels, taps, channels);
}

/// A depthwise convolution or a pool, a row of the output at a time.
class ChannelwiseWindowKernel final : public Kernel {
 public:
  using Routine = void (*)(const simd::WindowRow&);

  ChannelwiseWindowKernel(const Setup& setup, const ir::Window& window, Routine routine)
      : setup_(setup),
        image_(setup, window),
        epilogue_(setup, Epilogue::Mode::finishing),
        routine_(routine),
        tasks_{split_rows(image_->output_pixels() / image_->output[2],
                          image_->output[2] * image_->output_channels),
               {image_->output_channels, kChannelsInTask}} {
    spread(tasks_, 1, image_->output[2] * image_->taps() * kTapCost, setup.threads);
    if (setup.step.core.is<ir::Conv>()) packed_ = depthwise_weights(setup.step, setup.weights);
  }

  void run(const Frame& frame) const override {
    image_.widen(frame);
    const float* weights =
        setup_.step.core.is<ir::Pool>() ? nullptr : depthwise_weights(setup_, frame, packed_);
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock part = tasks_[task];
      const int64_t width = image_->output[2];
      const MatrixBlock block{part.row * width, part.rows * width, part.column, part.columns};
      const Rows<float> sums = epilogue_.place(frame, workspace, block);
      for (int64_t r = 0; r < part.rows; ++r) {
        run_row(frame, workspace, {block.row + r * width, width, block.column, block.columns},
                weights, sums.from(r * width, 0));
      }
      epilogue_.complete(frame, workspace, block, sums);
    });
  }

 private:
  static constexpr int64_t kChannelsInTask = 64;
  /// In a GEMM's multiplications, which need no load of their own.
  static constexpr int64_t kTapCost = 4;

  void run_row(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
               const float* weights, Rows<float> sums) const {
    const int64_t channels = image_->output_channels;
    const int64_t width = block.rows, row = block.row / width;
    const int64_t window_rows = image_->size[0] * image_->size[1];
    auto* lines = workspace.left.get<simd::WindowRow::Line>(window_rows);
    const Rows<const float> pixels = image_.pixels(frame);
    int64_t line_count = 0;
    for (int64_t i = 0; i < window_rows; ++i) {
      const int64_t source = image_.source_row(row, i);
      if (source < 0) continue;
      lines[line_count++] = {
          pixels[source] + block.column,
          weights == nullptr ? nullptr : weights + i * image_->size[2] * channels + block.column};
    }
    routine_({.lines = lines,
              .line_count = line_count,
              .channels = block.columns,
              .weight_stride = channels,
              .pixel_stride = pixels.stride,
              .input_width = image_->input[2],
              .output_width = width,
              .size = image_->size[2],
              .stride = image_->strides[2],
              .dilation = image_->dilations[2],
              .pad = image_->pads[2],
              .result = sums,
              .finish = epilogue_.finish(frame, block)});
  }

  Setup setup_;
  Image image_;
  Epilogue epilogue_;
  Routine routine_;
  TaskGrid tasks_;
  std::optional<Tensor> packed_;
};

}  // namespace

Image::Image(const Setup& setup, const ir::Window& window)
    : geometry_(window, setup.layout(0).shape, setup.planned.core_shape, setup.symbols),
      address_(setup.address(0)),
      dtype_(setup.step.operands[0].dtype()),
      pixel_count_(count_rows(setup.layout(0).shape)),
      pixel_stride_(row_stride(setup.step.operands[0].layout).value().evaluate(setup.symbols)) {}

void Image::widen(const Frame& frame) const {
  if (dtype_ == DType::f32) return;
  const int64_t channels = geometry_.input_channels;
  float* wide = frame.shared.left.get(pixel_count_ * channels);
  const auto widen_run = [&](int64_t pixel, int64_t pixels) {
    const void* stored = address_.in(frame) + pixel * pixel_stride_ * size_of(dtype_);
    simd::routines().widen(dtype_, stored, wide + pixel * channels, pixels * channels);
  };
  const Split tasks = split_rows(pixel_count_, ceil_div(channels, 4));
  frame.for_each(tasks.parts, [&](int64_t task, Workspace& /*workspace*/) {
    const int64_t run = pixel_stride_ == channels ? tasks.length(task) : 1;
    for (int64_t pixel = tasks.start(task); pixel < tasks.start(task + 1); pixel += run)
      widen_run(pixel, run);
  });
}

Rows<const float> Image::pixels(const Frame& frame) const {
  if (dtype_ == DType::f32) return stored_pixels<float>(frame);
  const int64_t channels = geometry_.input_channels;
  return {frame.shared.left.get(pixel_count_ * channels), channels};
}

int64_t Image::source_row(int64_t output_row, int64_t window_row) const {
  const ir::WindowGeometry& g = geometry_;
  const int64_t plane = output_row / g.output[1];
  const int64_t y =
      output_row % g.output[1] * g.strides[1] + window_row % g.size[1] * g.dilations[1] - g.pads[1];
  const int64_t z =
      plane % g.output[0] * g.strides[0] + window_row / g.size[1] * g.dilations[0] - g.pads[0];
  if (y < 0 || y >= g.input[1] || z < 0 || z >= g.input[0]) return -1;
  return ((plane / g.output[0] * g.input[0] + z) * g.input[1] + y) * g.input[2];
}

std::optional<Tensor> depthwise_weights(const ir::Step& step, plan::WeightStore& weights) {
  const ir::Value& filters = step.operands[1].value;
  if (!filters.is_constant()) return std::nullopt;
  return weights.get(filters, "depthwise", [&](const Tensor& elements) {
    Tensor packed(DType::f32, {elements.element_count()});
    transpose_weights(elements.data(), filters, packed.elements<float>().data());
    return packed;
  });
}

const float* depthwise_weights(const Setup& setup, const Frame& frame,
                               const std::optional<Tensor>& packed) {
  if (packed) return static_cast<const float*>(packed->data());
  const ir::Value& filters = setup.step.core.input(1);
  float* weights = frame.shared.right.get(filters.element_count().sample());
  transpose_weights(setup.address(1).in(frame), filters, weights);
  return weights;
}

std::unique_ptr<Kernel> make_depthwise(const Setup& setup) {
  const ir::Window& window = setup.step.core.as<ir::Conv>()->window;
  if (auto flat = make_flat_window(setup, window)) return flat;
  return std::make_unique<ChannelwiseWindowKernel>(setup, window, simd::routines().depthwise);
}

std::unique_ptr<Kernel> make_pool(const Setup& setup) {
  const ir::Pool& pool = *setup.step.core.as<ir::Pool>();
  if (accumulation_type(setup.step.core.dtype()) != DType::f32) return make_plain_pool(setup);
  if (auto flat = make_flat_window(setup, pool.window)) return flat;
  const simd::Routines& routines = simd::routines();
  return std::make_unique<ChannelwiseWindowKernel>(
      setup, pool.window, pool.op == ir::ReduceOp::sum ? routines.pool_sum : routines.pool_maximum);
}

}  // namespace headrace::cpu
