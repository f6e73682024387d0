// The maximum pool of int8 or uint8. It reduces the rows of a window, and then its columns.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/conv/windows.h"
#include "cpu/formula/map_functions.h"

namespace headrace::cpu {
namespace {

class BytePoolKernel final : public Kernel {
 public:
  explicit BytePoolKernel(const Setup& setup)
      : image_(setup, setup.step.core.as<ir::Pool>()->window),
        epilogue_(setup, Epilogue::Mode::plain),
        dtype_(setup.step.core.dtype()),
        maximum_(map_function(ir::MapOp::maximum, dtype_)),
        channels_(image_->output_channels),
        width_(image_->output[2]),
        tasks_(split_rows(image_->output_pixels() / width_, width_ * channels_)) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block{tasks_.start(task) * width_, tasks_.length(task) * width_, 0,
                              channels_};
      const Rows<std::byte> results{workspace.sums.get<std::byte>(block.rows * channels_),
                                    channels_};
      fill_with_lowest(results.data, block.rows);
      for (int64_t r = 0; r < tasks_.length(task); ++r)
        pool_row(frame, workspace, tasks_.start(task) + r, results[r * width_]);
      epilogue_.complete(frame, workspace, block, as_matrix(results.data, dtype_, channels_));
    });
  }

 private:
  void fill_with_lowest(std::byte* pixels, int64_t count) const {
    std::memset(pixels, dtype_ == DType::i8 ? INT8_MIN : 0, count * channels_);
  }

  /// Raises `count` dense pixels to those of `others`, which are `stride` bytes apart.
  void raise(std::byte* pixels, const std::byte* others, int64_t stride, int64_t count,
             ScratchBuffer& room) const {
    if (stride != channels_) {
      auto* dense = room.get<std::byte>(count * channels_);
      copy_block(as_matrix(others, dtype_, stride), dense, channels_, count, channels_);
      others = dense;
    }
    const std::array<const void*, 2> arguments{pixels, others};
    maximum_(arguments.data(), pixels, count * channels_);
  }

  void pool_row(const Frame& frame, Workspace& workspace, int64_t row, std::byte* results) const {
    const Rows<const std::byte> pixels = image_.stored_pixels<std::byte>(frame);
    const int64_t length = image_->input[2], stride = image_->strides[2];
    auto* line = workspace.left.get<std::byte>(length * channels_);
    fill_with_lowest(line, length);
    for (int64_t i = 0; i < image_->size[0] * image_->size[1]; ++i) {
      const int64_t source = image_.source_row(row, i);
      if (source >= 0) raise(line, pixels[source], pixels.stride, length, workspace.right);
    }
    for (int64_t tap = 0; tap < image_->size[2]; ++tap) {
      const int64_t shift = tap * image_->dilations[2] - image_->pads[2];
      const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), stride);
      const int64_t end = std::min(ceil_div(std::max<int64_t>(length - shift, 0), stride), width_);
      if (first >= end) continue;
      raise(results + first * channels_, line + (first * stride + shift) * channels_,
            stride * channels_, end - first, workspace.right);
    }
  }

  Image image_;
  Epilogue epilogue_;
  DType dtype_;
  MapFunction maximum_;
  int64_t channels_;
  int64_t width_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_byte_pool(const Setup& setup) {
  return std::make_unique<BytePoolKernel>(setup);
}

}  // namespace headrace::cpu
