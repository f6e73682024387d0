#pragma once

#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"
#include "gpu/lines.h"

namespace headrace::cuda {

/// As kernels/scan.cuh takes them.
inline Struct lines_problem(KernelSource& source, const Lines& lines) {
  Struct problem(source, "Problem");
  problem.type("T", type_name(lines.operand.dtype()))
      .size("lines", lines.count())
      .size("length", lines.length())
      .size("inner", lines.inner())
      .pointer("input", memory_of(lines.operand), lines.operand.dtype());
  return problem;
}

inline LaunchShape one_thread_each(const Dim& count) {
  return {ceil_div(count, kBlockThreads), kBlockThreads};
}

}  // namespace headrace::cuda
