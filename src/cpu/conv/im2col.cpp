#include "cpu/conv/im2col.h"

#include <algorithm>
#include <cstring>

namespace headrace::cpu {
namespace {

void copy_rows(Rows<const float> source, Rows<float> target, int64_t rows, int64_t columns) {
  simd::routines().copy(source, target, rows, columns);
}

void copy_rows(Rows<const double> source, Rows<double> target, int64_t rows, int64_t columns) {
  copy_block(as_matrix(source.data, DType::f64, source.stride), target.data, target.stride, rows,
             columns);
}

void copy_rows(Rows<const uint8_t> source, Rows<uint8_t> target, int64_t rows, int64_t columns) {
  // The runs are short, and a call to memmove for each would cost more than the copy.
  constexpr int64_t kPiece = 16;
  for (int64_t r = 0; r < rows; ++r) {
    if (columns < kPiece) {
      std::copy_n(source[r], columns, target[r]);
      continue;
    }
    const int64_t last = columns - kPiece;
    for (int64_t c = 0; c < last; c += kPiece) std::memcpy(target[r] + c, source[r] + c, kPiece);
    std::memcpy(target[r] + last, source[r] + last, kPiece);
  }
}

}  // namespace

template <class T>
void Im2col<T>::copy(Rows<const T> pixels, int64_t group, const MatrixBlock& block,
                     Rows<T> windows) const {
  pixels.data += group * group_channels_;
  const int64_t width = image_->output[2];
  const int64_t line_length = image_->size[2] * group_channels_;
  const int64_t k_end = block.column + block.columns;
  for (int64_t r = 0; r < block.rows;) {
    const int64_t output_row = (block.row + r) / width, first = (block.row + r) % width;
    const Stretch stretch{first, std::min(width, first + block.rows - r)};
    for (int64_t k = block.column; k < k_end;) {
      const int64_t length = std::min(line_length - k % line_length, k_end - k);
      const int64_t source = image_.source_row(output_row, k / line_length);
      copy_line({source < 0 ? nullptr : pixels[source], pixels.stride}, stretch, k % line_length,
                length, windows.from(r, k - block.column));
      k += length;
    }
    r += stretch.end - stretch.first;
  }
}

template <class T>
Rows<const T> Im2col<T>::find(Rows<const T> pixels, int64_t group, const MatrixBlock& block) const {
  const int64_t width = image_->output[2], first = block.row % width, step = image_->strides[2];
  const int64_t line_length = image_->size[2] * group_channels_;
  const int64_t start = block.column % line_length, tap = start / group_channels_;
  const int64_t last_tap = (start + block.columns - 1) / group_channels_;
  const bool are_taps_adjacent = pixels.stride == group_channels_ && image_->dilations[2] == 1;
  if (first + block.rows > width || last_tap >= (are_taps_adjacent ? image_->size[2] : tap + 1))
    return {};
  const Stretch whole = inside(inside({first, first + block.rows}, tap), last_tap);
  const int64_t source = image_.source_row(block.row / width, block.column / line_length);
  if (source < 0 || whole.end - whole.first < block.rows) return {};
  const int64_t x = first * step + tap * image_->dilations[2] - image_->pads[2];
  return {pixels[source + x] + group * group_channels_ + start % group_channels_,
          step * pixels.stride};
}

template <class T>
auto Im2col<T>::inside(Stretch stretch, int64_t tap) const -> Stretch {
  const int64_t shift = tap * image_->dilations[2] - image_->pads[2];
  const int64_t step = image_->strides[2];
  const auto reaching = [&](int64_t x) {
    return std::clamp(ceil_div(std::max<int64_t>(x - shift, 0), step), stretch.first, stretch.end);
  };
  return {reaching(0), reaching(image_->input[2])};
}

template <class T>
void Im2col<T>::copy_line(Rows<const T> line, Stretch stretch, int64_t start, int64_t length,
                          Rows<T> target) const {
  const int64_t step = image_->strides[2];
  const auto copy_run = [&](Stretch part, int64_t k, int64_t count) {
    if (part.first >= part.end) return;
    const int64_t x =
        part.first * step + k / group_channels_ * image_->dilations[2] - image_->pads[2];
    copy_rows(Rows<const T>{line[x] + k % group_channels_, step * line.stride},
              target.from(part.first - stretch.first, k - start), part.end - part.first, count);
  };
  const auto copy_by_taps = [&](Stretch part) {
    for (int64_t k = start; part.first < part.end && k < start + length;) {
      const int64_t count = std::min(group_channels_ - k % group_channels_, start + length - k);
      copy_run(inside(part, k / group_channels_), k, count);
      k += count;
    }
  };
  const auto clear = [&](Stretch part) {
    for (int64_t x = part.first; x < part.end; ++x)
      std::fill_n(target[x - stretch.first], length, T{});
  };
  if (line.data == nullptr) {
    clear(stretch);
    return;
  }
  const Stretch whole = inside(inside(stretch, 0), image_->size[2] - 1);
  clear({stretch.first, whole.first});
  clear({whole.end, stretch.end});
  if (line.stride != group_channels_ || image_->dilations[2] > 1) {
    copy_by_taps(stretch);
    return;
  }
  // Where the taps are adjacent and none is in the padding, they are one run of memory.
  copy_by_taps({stretch.first, whole.first});
  copy_run(whole, start, length);
  copy_by_taps({whole.end, stretch.end});
}

template class Im2col<float>;
template class Im2col<double>;
template class Im2col<uint8_t>;

}  // namespace headrace::cpu
