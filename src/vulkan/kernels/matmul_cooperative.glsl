// A tiled matmul of float16 on cooperative matrices. Its subgroups lie ROW_SUBGROUPS by
// COLUMN_SUBGROUPS over the tile, and K_SUBGROUPS of them share each step's K.
#include "fragments.glsl"
#include "matmul_tiles.glsl"

#define ROW_SUBGROUPS (TILE_ROWS / OWN_ROWS)
#define COLUMN_SUBGROUPS (TILE_COLUMNS / OWN_COLUMNS)
#define OWN_K (TILE_K / K_SUBGROUPS)

// The sums leave through `tiles`, STAGED_ROWS of each subgroup's rows at a time.
#define SUMS_PITCH (TILE_COLUMNS / 4 + 1)
#define ALL_STAGED_ROWS (ROW_SUBGROUPS * STAGED_ROWS)
#define STAGED_VECTORS (ALL_STAGED_ROWS * TILE_COLUMNS / WIDTH)
#define IN_FLIGHT (STAGED_VECTORS < 4 * THREADS ? CEIL_DIV(STAGED_VECTORS, THREADS) : 4)

SumFragment sums[OWN_ROWS / M][OWN_COLUMNS / N];

int own_column() { return subgroup() % COLUMN_SUBGROUPS * OWN_COLUMNS; }
int row_subgroup() { return subgroup() / COLUMN_SUBGROUPS % ROW_SUBGROUPS; }
int k_subgroup() { return subgroup() / (COLUMN_SUBGROUPS * ROW_SUBGROUPS); }

int b_slot(int line) { return line; }

void multiply_step() {
  EACH(step, OWN_K / K) {
    const int chunk = (k_subgroup() * OWN_K + step * K) / CHUNK;
    RightFragment b[OWN_COLUMNS / N];
    EACH(c, OWN_COLUMNS / N)
      coopMatLoad(b[c], tiles, B_START + (own_column() + c * N) * PITCH + chunk, PITCH, BY_COLUMN);
    EACH(r, OWN_ROWS / M) {
      LeftFragment a;
      coopMatLoad(a, tiles, (row_subgroup() * OWN_ROWS + r * M) * PITCH + chunk, PITCH, BY_ROW);
      EACH(c, OWN_COLUMNS / N) sums[r][c] = coopMatMulAdd(a, b[c], sums[r][c]);
    }
  }
}

f32[WIDTH] staged_sums(int row, int column) {
  f32 vector[WIDTH];
  EACH(lane, WIDTH) vector[lane] = 0.0;
  EACH(part, K_SUBGROUPS)
    EACH(lane, WIDTH) {
      const uvec4 words =
          tiles[(part * ALL_STAGED_ROWS + row) * SUMS_PITCH + column / 4 + lane / 4];
      vector[lane] += f32_in(words, WIDTH >= 4 ? lane % 4 : column % 4 + lane);
    }
  return vector;
}

// No load can pass a store, so several epilogues are computed before the first is stored.
void write_staged_rows(int first_row) {
  [[dont_unroll]] for (int first = thread(); first < STAGED_VECTORS; first += IN_FLIGHT * THREADS) {
    Place places[IN_FLIGHT];
    Output values[IN_FLIGHT][OUTPUT_WIDTH];
    EACH(i, IN_FLIGHT) {
      const int vector = min(first + i * THREADS, STAGED_VECTORS - 1);
      const int row = vector * WIDTH / TILE_COLUMNS, column = vector * WIDTH % TILE_COLUMNS;
      places[i] = place_of(tile_batch,
                           tile_row + row / STAGED_ROWS * OWN_ROWS + first_row + row % STAGED_ROWS,
                           tile_column + column);
      values[i] = epilogue(places[i].row, places[i].column, staged_sums(row, column));
    }
    EACH(i, IN_FLIGHT) {
      if (places[i].exists && first + i * THREADS < STAGED_VECTORS)
        store_output(places[i].row, places[i].column, values[i]);
    }
  }
}

void cooperative_matmul() {
  EACH(r, OWN_ROWS / M)
    EACH(c, OWN_COLUMNS / N) sums[r][c] = SumFragment(0.0);
  multiply_tile();
  const int first_staged =
      (k_subgroup() * ALL_STAGED_ROWS + row_subgroup() * STAGED_ROWS) * SUMS_PITCH +
      own_column() / 4;
  [[dont_unroll]] for (int first_row = 0; first_row < OWN_ROWS; first_row += STAGED_ROWS) {
    barrier();
    EACH(r, OWN_ROWS / M) {
      if (r * M / STAGED_ROWS * STAGED_ROWS != first_row) continue;
      EACH(c, OWN_COLUMNS / N)
        coopMatStore(sums[r][c], tiles, first_staged + r * M % STAGED_ROWS * SUMS_PITCH + c * N / 4,
                     SUMS_PITCH, BY_ROW);
    }
    barrier();
    write_staged_rows(first_row);
  }
}
