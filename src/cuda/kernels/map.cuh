// A formula, as the host generates it, has:
//
//   kWidth                  how many adjacent columns it works on at once; it divides their number
//   Result                  the type that its value is computed in
//   fetch(row, column)      issues its loads, so that a kernel can put other work in their shadow
//   compute(fetched, x)     its value, where `x` is the result of the step's primitive
//   write(fetched, x)       an epilogue's: stores that value in the output
//
// `fetch` is `fetch_by_row`, which takes `kRowWords` registers, and `fetch_by_column`, whose loads
// are the same for every row and can be handed between lanes with `from_lane`.
#pragma once

#include "ops.cuh"

/// What a formula without a primitive gets in place of its result.
struct NoResult {};

template <class Problem, class Epilogue>
__forceinline__ void map(Problem problem, Epilogue epilogue) {
  wait_for_previous_kernel();
  const Index vectors_per_row = problem.columns() / Epilogue::kWidth;
  Index row = thread_in_grid();
  if (row >= problem.rows() * vectors_per_row) return;
  const Index column = peel(row, vectors_per_row) * Epilogue::kWidth;
  epilogue.write(epilogue.fetch(row, column), NoResult{});
}
