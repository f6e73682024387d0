// The sources of kernels/gemv_rows.cuh.
#pragma once

#include <cstdint>
#include <string>

#include "base/text.h"
#include "cuda/codegen/source.h"

namespace headrace::cuda {

/// A matmul of so few rows that reading the weights is all the work. It is right only up to `rows`.
struct Gemv {
  int rows;
  bool inlines_norm = false;

  std::string name() const { return text("gemv{}{}", rows, inlines_norm ? "/norm" : ""); }
  bool operator==(const Gemv&) const = default;
};

/// Whether a GEMV's blocks can do the norm that gives it this many rows, and gain by that.
bool gains_by_inlining_norm(const ir::Step& step, int64_t rows);

/// For blocks of `threads`.
std::string define_gemv_rows(KernelSource& source, const ir::Step& step, const Gemv& gemv,
                             int threads);

}  // namespace headrace::cuda
