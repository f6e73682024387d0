// A tiled matmul of any type on the ordinary units. A thread has OWN_ROWS by OWN_COLUMNS sums.
#include "matmul_tiles.glsl"

#define ROW_THREADS (TILE_ROWS / OWN_ROWS)
#define COLUMN_THREADS (TILE_COLUMNS / OWN_COLUMNS)

// A thread's columns are adjacent in the result, and those of adjacent threads in shared memory.
int b_slot(int line) { return line % OWN_COLUMNS * COLUMN_THREADS + line / OWN_COLUMNS; }

Sum sums[OWN_ROWS][OWN_COLUMNS];

int own_row() { return thread() / COLUMN_THREADS; }
int own_column() { return thread() % COLUMN_THREADS; }

void multiply_step() {
  [[dont_unroll]] for (int chunk = 0; chunk < TILE_CHUNKS; ++chunk) {
    Factors b[OWN_COLUMNS];
    EACH(c, OWN_COLUMNS)
      b[c] = b_factors(tiles[B_START + (c * COLUMN_THREADS + own_column()) * PITCH + chunk]);
    EACH(r, OWN_ROWS) {
      const Factors a = a_factors(tiles[(r * ROW_THREADS + own_row()) * PITCH + chunk]);
      EACH(c, OWN_COLUMNS) sums[r][c] = plus_products(sums[r][c], a, b[c]);
    }
  }
}

void plain_matmul() {
  EACH(r, OWN_ROWS)
    EACH(c, OWN_COLUMNS) sums[r][c] = Sum(0);
  multiply_tile();
  // The sums move up to the first place, so that there is one copy of the epilogue.
  [[dont_unroll]] for (int first = 0; first < OWN_ROWS * OWN_COLUMNS; first += WIDTH) {
    Sum vector[WIDTH];
    EACH(i, WIDTH) vector[i] = sums[0][i];
    EACH(i, OWN_ROWS * OWN_COLUMNS - WIDTH)
      sums[i / OWN_COLUMNS][i % OWN_COLUMNS] =
          sums[(i + WIDTH) / OWN_COLUMNS][(i + WIDTH) % OWN_COLUMNS];
    write_sums(tile_batch, tile_row + first / OWN_COLUMNS * ROW_THREADS + own_row(),
               tile_column + own_column() * OWN_COLUMNS + first % OWN_COLUMNS, vector);
  }
}
