#include "ir/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "cpu/blocks.h"
#include "cpu/kernel.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

/// Rows are transposed into the lanes of a vector, transformed together, and transposed back.
template <class T>
class FourierKernel final : public Kernel {
 public:
  explicit FourierKernel(const Setup& setup)
      : dtype_(setup.step.core.dtype()),
        input_(setup.address(0)),
        output_(setup.output()),
        parts_(setup.layout(0).shape[0]),
        rows_(setup.layout(0).shape[1]),
        length_(setup.layout(0).shape[2]),
        bins_(setup.planned.core_shape[2]),
        lanes_(simd::array_routines().vector_bytes / static_cast<int64_t>(sizeof(T))),
        radices_(ir::fourier_radices(length_)),
        tasks_(Split::at_most(kElementsPerTask / length_, rows_, lanes_)) {
    const double turn = (setup.step.core.as<ir::Fourier>()->inverse ? 2 : -2) * std::numbers::pi;
    for (int64_t i = 0; i < length_; ++i) {
      const double angle = turn * static_cast<double>(i) / static_cast<double>(length_);
      roots_.insert(roots_.end(),
                    {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))});
    }
  }

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      for (int64_t row = tasks_.start(task); row < tasks_.start(task + 1); row += lanes_)
        transform(frame, workspace, row, std::min(lanes_, rows_ - row));
    });
  }

 private:
  void transform(const Frame& frame, Workspace& workspace, int64_t row, int64_t rows) const {
    const int64_t stride = 2 * lanes_;
    T* data = workspace.left.get<T>(length_ * stride);
    if (parts_ == 1 || rows < lanes_) std::fill_n(data, length_ * stride, 0);
    const Matrix x = as_matrix(input_.in(frame), dtype_, length_);
    for (int64_t part = 0; part < parts_; ++part)
      copy_block(x.from(part * rows_ + row, 0).transposed(), data + part * lanes_, stride, length_,
                 rows);
    const void* spectrum = simd::array_routines().fourier(
        dtype_, {radices_, roots_.data(), data, workspace.right.get<T>(length_ * stride)});
    for (int64_t part = 0; part < 2; ++part) {
      copy_block(as_matrix(spectrum, dtype_, stride).from(0, part * lanes_).transposed(),
                 output_.in<T>(frame) + (part * rows_ + row) * bins_, bins_, rows, bins_);
    }
  }

  DType dtype_;
  BufferAddress input_;
  BufferAddress output_;
  int64_t parts_;
  int64_t rows_;
  int64_t length_;
  int64_t bins_;
  int64_t lanes_;
  std::vector<int> radices_;
  Split tasks_;
  std::vector<T> roots_;
};

}  // namespace

std::unique_ptr<Kernel> make_fourier(const Setup& setup) {
  if (setup.step.core.dtype() == DType::f64) return std::make_unique<FourierKernel<double>>(setup);
  return std::make_unique<FourierKernel<float>>(setup);
}

}  // namespace headrace::cpu
