// A map that reads across its rows, through tiles in shared memory. Its rows are `outer`, then
// DENSE_ROWS along which its operands are dense, then INNER_ROWS.

shared Output tile[EDGE][EDGE + 1];

void map_transposing() {
  Index outer = block();
  const Index first_column = peel(outer, CEIL_DIV(COLUMNS, EDGE)) * EDGE;
  const Index first_dense = peel(outer, CEIL_DIV(DENSE_ROWS, EDGE)) * EDGE;
  const Index inner = peel(outer, INNER_ROWS);
  const int fast = thread() % EDGE;
  EACH(i, EDGE * EDGE / THREADS) {
    const int slow = thread() / EDGE + i * (THREADS / EDGE);
    const Index dense = first_dense + fast, column = first_column + slow;
    if (dense < DENSE_ROWS && column < COLUMNS)
      tile[fast][slow] = epilogue((outer * DENSE_ROWS + dense) * INNER_ROWS + inner, column)[0];
  }
  barrier();
  EACH(i, EDGE * EDGE / THREADS) {
    const int slow = thread() / EDGE + i * (THREADS / EDGE);
    const Index dense = first_dense + slow, column = first_column + fast;
    if (dense < DENSE_ROWS && column < COLUMNS)
      store_output((outer * DENSE_ROWS + dense) * INNER_ROWS + inner, column,
                   Output[](tile[slow][fast]));
  }
}
