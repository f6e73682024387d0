#pragma once

#include "cpu/blocks.h"
#include "cpu/conv/windows.h"

namespace headrace::cpu {

/// The left matrix of a convolution's GEMM: a row for each pixel of the result, holding its window.
/// `T` is `float`, `double` or `uint8_t`.
template <class T>
class Im2col {
 public:
  Im2col(const Image& image, int64_t groups)
      : image_(image), group_channels_(image->input_channels / groups) {}

  /// Writes out a block of one group's matrix.
  void copy(Rows<const T> pixels, int64_t group, const MatrixBlock& block, Rows<T> windows) const;

  /// The same block where it lies in the image; no data unless its rows are runs of that.
  Rows<const T> find(Rows<const T> pixels, int64_t group, const MatrixBlock& block) const;

 private:
  /// Pixels `first` up to `end` of one row of the output.
  struct Stretch {
    int64_t first;
    int64_t end;
  };

  /// The part of `stretch` for which a tap lies within the input's width.
  Stretch inside(Stretch stretch, int64_t tap) const;

  /// Copies `length` elements from `start` on of one row of each window. `line` has no data in the
  /// padding.
  void copy_line(Rows<const T> line, Stretch stretch, int64_t start, int64_t length,
                 Rows<T> target) const;

  const Image& image_;
  int64_t group_channels_;
};

}  // namespace headrace::cpu
