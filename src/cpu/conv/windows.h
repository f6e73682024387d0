// What the kernels for convolutions and pools share.
#pragma once

#include <memory>
#include <optional>

#include "cpu/blocks.h"
#include "cpu/formula/epilogue.h"
#include "cpu/kernel.h"
#include "ir/window.h"

namespace headrace::cpu {

/// Operand 0 of a convolution or a pool, and how the window passes over it.
class Image {
 public:
  Image(const Setup& setup, const ir::Window& window);

  const ir::WindowGeometry* operator->() const { return &geometry_; }
  const ir::WindowGeometry& operator*() const { return geometry_; }

  /// Whether no gaps lie between the pixels.
  bool is_dense() const { return pixel_stride_ == geometry_.input_channels; }

  /// To be called before the tasks start. Windows overlap, so half types become float32 just once.
  void widen(const Frame& frame) const;
  /// A row for each pixel, of float32.
  Rows<const float> pixels(const Frame& frame) const;

  /// The same, as they are stored.
  template <class T>
  Rows<const T> stored_pixels(const Frame& frame) const {
    return {address_.in<const T>(frame), pixel_stride_};
  }

  /// The first input pixel of the row that a row of the window meets in a row of the output, or
  /// -1 in the padding. Rows are numbered across planes, and those of the output across the batch.
  int64_t source_row(int64_t output_row, int64_t window_row) const;

 private:
  ir::WindowGeometry geometry_;
  BufferAddress address_;
  DType dtype_;
  int64_t pixel_count_;
  int64_t pixel_stride_;
};

/// Weights `[channels, taps]` as float32 `[taps, channels]`, if they are constant.
std::optional<Tensor> depthwise_weights(const ir::Step& step, plan::WeightStore& weights);
/// The same for one call: `packed` if that is set, and otherwise in the frame's shared memory.
const float* depthwise_weights(const Setup& setup, const Frame& frame,
                               const std::optional<Tensor>& packed);

std::unique_ptr<Kernel> make_plain_pool(const Setup& setup);
std::unique_ptr<Kernel> make_depthwise(const Setup& setup);
/// For a pool or a depthwise convolution; null if vectors across its channels do better.
std::unique_ptr<Kernel> make_flat_window(const Setup& setup, const ir::Window& window);

}  // namespace headrace::cpu
