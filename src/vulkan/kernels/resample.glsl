// ir::Resample. Each thread takes one vector of the result, which is one element if the axis is
// the last.

void resample() {
  Index row = thread_in_grid();
  const Index column = peel(row, COLUMNS / WIDTH) * WIDTH;
  if (row >= ROWS) return;
  Index outer = row * COLUMNS + column;
  const Index within = peel(outer, INNER), first_tap = peel(outer, OUTPUTS) * TAPS;
  Sum sums[WIDTH];
  EACH(i, WIDTH) sums[i] = Sum(-0.0);
  for (Index tap = first_tap; tap < first_tap + TAPS; ++tap) {
    const Sum weight = read_weight(tap);
    if (weight == 0) continue;
    const Element x[WIDTH] =
        read_input((outer * LENGTH + Index(read_position(tap))) * INNER + within);
    EACH(i, WIDTH) sums[i] += weight * Sum(x[i]);
  }
  write_result(row, column, sums);
}
