// Pools of integers and of float64. They reduce the rows of a window, and then its columns.
#include <algorithm>
#include <array>

#include "cpu/conv/windows.h"
#include "cpu/formula/computed_type.h"
#include "cpu/formula/map_functions.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

template <class T>
class PlainPoolKernel final : public Kernel {
 public:
  explicit PlainPoolKernel(const Setup& setup)
      : image_(setup, setup.step.core.as<ir::Pool>()->window),
        epilogue_(setup, Epilogue::Mode::plain),
        dtype_(setup.step.core.dtype()),
        identity_(ir::reduce_identity<T>(setup.step.core.as<ir::Pool>()->op)),
        combine_(map_function(as_map(setup.step.core.as<ir::Pool>()->op), dtype_)),
        channels_(image_->output_channels),
        width_(image_->output[2]),
        tasks_(split_rows(image_->output_pixels() / width_, width_ * channels_)) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block{tasks_.start(task) * width_, tasks_.length(task) * width_, 0,
                              channels_};
      const Rows<T> results{workspace.sums.get<T>(block.rows * channels_), channels_};
      clear(results.data, block.rows);
      for (int64_t r = 0; r < tasks_.length(task); ++r)
        pool_row(frame, workspace, tasks_.start(task) + r, results[r * width_]);
      epilogue_.complete(frame, workspace, block, as_matrix(results.data, dtype_, channels_));
    });
  }

 private:
  void clear(T* pixels, int64_t count) const {
    copy_block({reinterpret_cast<const std::byte*>(&identity_), dtype_, 0, 0}, pixels, 0, 1,
               count * channels_);
  }

  /// Combines `count` dense pixels with `others`.
  void combine(T* pixels, Rows<const T> others, int64_t count, ScratchBuffer& room) const {
    if (others.stride != channels_) {
      T* dense = room.get<T>(count * channels_);
      copy_block(as_matrix(others.data, dtype_, others.stride), dense, channels_, count, channels_);
      others.data = dense;
    }
    const std::array<const void*, 2> arguments{pixels, others.data};
    combine_(arguments.data(), pixels, count * channels_);
  }

  void pool_row(const Frame& frame, Workspace& workspace, int64_t row, T* results) const {
    const Rows<const T> pixels = image_.stored_pixels<T>(frame);
    const int64_t length = image_->input[2], stride = image_->strides[2];
    T* line = workspace.left.get<T>(length * channels_);
    clear(line, length);
    for (int64_t i = 0; i < image_->size[0] * image_->size[1]; ++i) {
      const int64_t source = image_.source_row(row, i);
      if (source >= 0) combine(line, pixels.from(source, 0), length, workspace.right);
    }
    for (int64_t tap = 0; tap < image_->size[2]; ++tap) {
      const int64_t shift = tap * image_->dilations[2] - image_->pads[2];
      const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), stride);
      const int64_t end = std::min(ceil_div(std::max<int64_t>(length - shift, 0), stride), width_);
      if (first >= end) continue;
      combine(results + first * channels_,
              {line + (first * stride + shift) * channels_, stride * channels_}, end - first,
              workspace.right);
    }
  }

  Image image_;
  Epilogue epilogue_;
  DType dtype_;
  T identity_;
  MapFunction combine_;
  int64_t channels_;
  int64_t width_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_plain_pool(const Setup& setup) {
  return with_computed_type(setup.step.core.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<PlainPoolKernel<T>>(setup);
  });
}

}  // namespace headrace::cpu
