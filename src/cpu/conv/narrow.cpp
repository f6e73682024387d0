// Convolutions to a few filters, and those in small groups. See simd/narrow_windows.h.
#include "cpu/conv/narrow.h"

#include <algorithm>
#include <bit>

#include "base/elements.h"
#include "cpu/conv/windows.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

bool has_groups(const ir::Step& step) { return step.core.as<ir::Conv>()->groups > 1; }

/// As `simd::NarrowRow` lays them out.
Tensor lay_out(const Tensor& given, bool is_grouped) {
  const Tensor wide = converted(given, DType::f32);
  const std::span weights = wide.elements<const float>();
  const int64_t lanes = simd::routines().lanes, filters = given.shape().front();
  const int64_t depth = given.shape().back(), taps = std::ssize(weights) / filters / depth;
  const int64_t channels = is_grouped ? filters : depth, sets = is_grouped ? depth : filters;
  Tensor packed(DType::f32, {ceil_div(channels, lanes), taps, sets, lanes});
  const std::span target = packed.elements<float>();
  for (int64_t i = 0; i < std::ssize(target); ++i) {
    const int64_t set = i / lanes % sets, tap = i / lanes / sets % taps;
    const int64_t channel = i / lanes / sets / taps * lanes + i % lanes;
    const int64_t filter = is_grouped ? channel ^ set : set;
    target[i] = channel < channels ? weights[(filter * taps + tap) * depth + channel % depth] : 0;
  }
  return packed;
}

class NarrowConvKernel final : public Kernel {
 public:
  explicit NarrowConvKernel(const Setup& setup)
      : image_(setup, setup.step.core.as<ir::Conv>()->window),
        epilogue_(setup, Epilogue::Mode::plain),
        weights_(narrow_weights(setup.step, setup.weights)),
        convolve_(has_groups(setup.step) ? simd::array_routines().convolve_groups
                                         : simd::array_routines().convolve_to_few),
        zeros_(image_->input_channels) {
    const int64_t width = image_->output[2];
    tasks_ = {
        split_rows(image_->output_pixels() / width, width * image_->input_channels),
        Split::at_most(std::max(kElementsPerTask / image_->input_channels, kShortestRun), width)};
  }

  void run(const Frame& frame) const override {
    image_.widen(frame);
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock part = tasks_[task];
      for (int64_t row = part.row; row < part.row + part.rows; ++row)
        run_row(frame, workspace, row, part.column, part.columns);
    });
  }

 private:
  static constexpr int64_t kShortestRun = 96;

  void run_row(const Frame& frame, Workspace& workspace, int64_t row, int64_t first,
               int64_t width) const {
    const int64_t size = image_->size[2], stride = image_->strides[2];
    const int64_t dilation = image_->dilations[2], lines = image_->size[0] * image_->size[1];
    // Windows that overlap share their part of the list. Others are listed one after another.
    const bool overlap = stride < size && dilation == 1;
    const int64_t step = overlap ? stride : size, listed = (width - 1) * step + size;
    auto* pixels = workspace.left.get<const float*>(lines * listed);
    const std::span taps(workspace.right.get<int64_t>(lines * size), lines * size);
    const Rows<const float> image = image_.pixels(frame);
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t source = image_.source_row(row, line);
      const float** next = pixels + line * listed;
      for (int64_t pixel = 0; pixel < width; ++pixel) {
        const int64_t left = (first + pixel) * stride - image_->pads[2];
        for (int64_t tap = pixel == 0 ? 0 : size - step; tap < size; ++tap) {
          const int64_t x = left + tap * dilation;
          *next++ =
              source >= 0 && x >= 0 && x < image_->input[2] ? image[source + x] : zeros_.data();
        }
      }
      for (int64_t tap = 0; tap < size; ++tap) taps[line * size + tap] = line * listed + tap;
    }
    const MatrixBlock block{row * image_->output[2] + first, width, 0, image_->output_channels};
    const Rows<float> sums = epilogue_.place(frame, workspace, block);
    convolve_({.pixels = pixels,
               .taps = taps,
               .stride = step,
               .width = width,
               .channels = image_->input_channels,
               .sets = weights_.shape()[2],
               .weights = static_cast<const float*>(weights_.data()),
               .result = sums});
    epilogue_.complete(frame, workspace, block, sums);
  }

  Image image_;
  Epilogue epilogue_;
  Tensor weights_;
  void (*convolve_)(const simd::NarrowRow&);
  std::vector<float> zeros_;
  TaskGrid tasks_;
};

}  // namespace

bool is_narrow(const ir::Step& step) {
  const ir::Value& weights = step.operands[1].value;
  if (!weights.is_constant()) return false;
  const int64_t lanes = simd::routines().lanes;
  const int64_t filters = weights.dim(0).sample(), depth = weights.dim(-1).sample();
  if (!has_groups(step)) return filters <= simd::kNarrowSets && depth >= lanes;
  return filters == depth * step.core.as<ir::Conv>()->groups && filters % lanes == 0 &&
         depth >= simd::kNarrowSets && depth <= lanes &&
         std::has_single_bit(static_cast<uint64_t>(depth));
}

Tensor narrow_weights(const ir::Step& step, plan::WeightStore& weights) {
  const bool is_grouped = has_groups(step);
  return weights.get(step.operands[1].value, is_grouped ? "small groups" : "few filters",
                     [&](const Tensor& given) { return lay_out(given, is_grouped); });
}

std::unique_ptr<Kernel> make_narrow(const Setup& setup) {
  return std::make_unique<NarrowConvKernel>(setup);
}

}  // namespace headrace::cpu
