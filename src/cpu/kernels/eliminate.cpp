#include <algorithm>

#include "cpu/blocks.h"
#include "cpu/kernel.h"
#include "cpu/simd/array_routines.h"
#include "ir/elimination.h"

namespace headrace::cpu {
namespace {

class EliminateKernel final : public Kernel {
 public:
  explicit EliminateKernel(const Setup& setup)
      : inverts_(setup.step.core.as<ir::Eliminate>()->inverts),
        input_(setup.address(0)),
        output_(setup.output()),
        n_(setup.layout(0).shape.back()),
        tasks_(split_rows(setup.layout(0).shape.front(), n_ * n_ * n_)) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kFewestRowsForVectors = 8;
    const auto subtract_singly = [](double factor, const double* x, double* y, int64_t count) {
      for (int64_t i = 0; i < count; ++i) y[i] -= factor * x[i];
    };
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      if (n_ < kFewestRowsForVectors)
        return eliminate(frame, workspace, task, subtract_singly, [] {});
      eliminate(frame, workspace, task, simd::array_routines().subtract_multiple,
                [&] { frame.cancellation.check(); });
    });
  }

 private:
  template <class Subtract, class BeforeColumn>
  void eliminate(const Frame& frame, Workspace& workspace, int64_t task, Subtract subtract,
                 BeforeColumn before_column) const {
    const int64_t size = n_ * n_;
    auto* results = output_.in<double>(frame);
    for (int64_t i = tasks_.start(task), end = tasks_.start(task + 1); i < end; ++i) {
      double* matrix = inverts_ ? results + i * size : workspace.left.get<double>(size);
      std::copy_n(input_.in<double>(frame) + i * size, size, matrix);
      if (inverts_) {
        ir::invert_in_place(matrix, n_, workspace.right.get<int64_t>(n_), subtract, before_column);
      } else {
        results[i] = ir::determinant_in_place(matrix, n_, subtract, before_column);
      }
    }
  }

  bool inverts_;
  BufferAddress input_;
  BufferAddress output_;
  int64_t n_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_eliminate(const Setup& setup) {
  return std::make_unique<EliminateKernel>(setup);
}

}  // namespace headrace::cpu
