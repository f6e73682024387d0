// As ir/elimination.h does it, with a workgroup for each matrix.
#include "teams.glsl"

TEAM_REDUCTION(largest_of_team, u64, max)
TEAM_REDUCTION(first_of_team, Index, min)

f64 element(Index row, Index column) { return read_matrix((block() * SIZE + row) * SIZE + column); }
void set_element(Index row, Index column, f64 x) {
  write_matrix((block() * SIZE + row) * SIZE + column, x);
}

/// The row from `k` on whose column `k` is largest. The bits of a magnitude ascend as it does, with
/// NaN last.
Index find_pivot(Index k) {
  u64 largest = 0UL;
  Index best = SIZE;
  for (Index i = k + thread(); i < SIZE; i += THREADS) {
    const u64 size = doubleBitsToUint64(element(i, k)) & ~0UL >> 1;
    if (best < SIZE && size <= largest) continue;
    largest = size;
    best = i;
  }
  return first_of_team(largest == largest_of_team(largest) ? best : SIZE);
}

void eliminate() {
  const Index own = block() * SIZE;
  for (Index i = own * SIZE + thread(); i < (own + SIZE) * SIZE; i += THREADS)
    write_matrix(i, read_input(i));
  f64 product = 1;
  for (Index k = 0; k < SIZE; ++k) {
    memory_barrier();
    const Index best = find_pivot(k);
    const f64 pivot = element(best, k);
    for (Index i = thread(); i < SIZE; i += THREADS)
      write_factor(own + i, element(i == best ? k : i, k));
    if (thread() == 0) write_pivot(own + k, best);
    product *= best == k ? pivot : -pivot;
    memory_barrier();
    for (Index j = thread(); j < SIZE; j += THREADS) {
      const f64 raised = j == k ? f64(1) : element(best, j);
      set_element(best, j, element(k, j));
      set_element(k, j, op_divide(raised, INVERTS == 0 && pivot == 0 ? f64(1) : pivot));
    }
    memory_barrier();
    const Index first = INVERTS == 1 ? Index(0) : k + 1, edge = SIZE - first;
    for (Index at = thread(); at < edge * edge; at += THREADS) {
      Index i = at;
      const Index j = first + peel(i, edge);
      i += first;
      if (i != k)
        set_element(i, j, (j == k ? f64(0) : element(i, j)) - read_factor(own + i) * element(k, j));
    }
  }
  memory_barrier();
#if INVERTS
  for (Index i = thread(); i < SIZE; i += THREADS) {
    for (Index k = SIZE - 1; k >= 0; --k) {
      const Index other = Index(read_pivot(own + k));
      const f64 moved = element(i, k);
      set_element(i, k, element(i, other));
      set_element(i, other, moved);
    }
  }
#else
  if (thread() == 0) write_output(block(), product);
#endif
}
