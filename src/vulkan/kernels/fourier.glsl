// Stockham's FFT of BLOCK_ROWS rows in shared memory, with a thread for each result of a pass.

#define ELEMENTS (BLOCK_ROWS * LENGTH)

shared Complex halves[2][ELEMENTS];

Complex times_root(Complex x, int power) {
  const Sum root[2] = read_root(Index(2 * power));
  return Complex(x.x * root[0] - x.y * root[1], x.x * root[1] + x.y * root[0]);
}

/// Splits each of `stride` interleaved transforms into `radix` shorter ones.
void run_pass(int from, int stride, int radix) {
  const int apart = LENGTH / radix;
  for (int i = thread(); i < ELEMENTS; i += THREADS) {
    const int at = i % LENGTH, k = at / stride % radix;
    const int first = at / (stride * radix) * stride, terms = i - at + first + at % stride;
    Complex sum = halves[from][terms];
    for (int j = 1; j < radix; ++j)
      sum += times_root(halves[from][terms + j * apart], j * k % radix * apart);
    halves[1 - from][i] = times_root(sum, first * k);
  }
  barrier();
}

void fourier() {
  const Index first_row = block() * BLOCK_ROWS;
  for (int i = thread(); i < ELEMENTS; i += THREADS) {
    Complex x = Complex(0);
    if (first_row + i / LENGTH < ROWS) {
      x.x = read_input(first_row * LENGTH + i);
      if (IS_COMPLEX == 1) x.y = read_input((ROWS + first_row) * LENGTH + i);
    }
    halves[0][i] = x;
  }
  barrier();
  PASSES
  for (int i = thread(); i < ELEMENTS; i += THREADS) {
    const Index row = first_row + i / LENGTH, bin = i % LENGTH;
    if (row >= ROWS || bin >= BINS) continue;
    write_output(row * BINS + bin, halves[LAST_HALF][i].x);
    write_output((ROWS + row) * BINS + bin, halves[LAST_HALF][i].y);
  }
}
